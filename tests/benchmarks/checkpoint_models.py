"""--as-model against cmp and cp, in one run. Usage: python tests/benchmarks/checkpoint_models.py

The job is a bfloat16 Llama in Megatron's torch_dist at TP 4 and PP 2, and its export. The cache is warm and
nothing is synced. Every contender first does a tiny job, untimed. The model whose plans are timed has
DeepSeek-V3's 61 layers of 256 experts, each a few elements wide. Its diff covers every tensor: the plan's
time runs until the values are compared, and the memory is the whole command's. Exits 1 if a target is missed.
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
from pathlib import Path

import checkpoint_jobs as jobs

from shardcheck.models.catalogue import builtin_model

# A layer has 60 MiB.
LARGE = {"hidden_size": 1536, "intermediate_size": 5376, "num_attention_heads": 12, "head_dim": 128}
LARGE |= {"num_key_value_heads": 4, "vocab_size": 16001}
DEEPSEEK = {"num_hidden_layers": 61, "first_k_dense_replace": 3, "n_routed_experts": 256}


def save(root, model, form, changes):
    """Makes root/megatron, and its export root/hf."""
    root.mkdir()
    config = builtin_model(model).config | changes | {"dtype": "bfloat16", "torch_dtype": "bfloat16"}
    (root / "config.json").write_text(json.dumps(config))
    jobs.measure(jobs.make_megatron, root / "megatron", root / "config.json", form)
    jobs.measure(jobs.shardcheck, *export(root, "hf"))


def export(root, name):
    return (
        "reshard",
        root / "megatron",
        root / name,
        "--to",
        "hf",
        "--as-model",
        "--config",
        root,
        "--no-sync",
    )


def contenders(root, changes):
    save(root, "llama", "megatron-dist:tp=4,pp=2", changes)
    shutil.copytree(root / "hf", root / "copy")
    return {
        "cmp": (jobs.cmp, (root / "hf/model.safetensors", root / "copy/model.safetensors")),
        "diff, Megatron with hf": (jobs.shardcheck, ("diff", root / "megatron", root / "hf", "--as-model")),
        "cp": (jobs.cp, (root / "megatron", root / "out")),
        "reshard, Megatron to hf": (jobs.shardcheck, export(root, "out")),
    }


def compare(root, gib, repeats):
    layers = 2 * max(1, math.ceil((gib * 1024 - 94) / 120))
    real, tiny = (
        contenders(root / "real", LARGE | {"num_hidden_layers": layers}),
        contenders(root / "tiny", {}),
    )
    size = sum(path.stat().st_size for path in (root / "real/hf").iterdir())
    print(f"{size / 2**30:.2f} GiB, median of {repeats}")
    rounds = {name: [] for name in real}
    for _ in range(repeats):
        for name, (job, arguments) in real.items():
            rounds[name].append(jobs.measure(job, *arguments, warm_up=tiny[name][1]))
            for out in root.glob("*/out"):
                shutil.rmtree(out)
    return {name: jobs.medians(results) for name, results in rounds.items()}


def plan(root):
    save(root, "deepseek-v3", "megatron-dist:ep=8", DEEPSEEK)
    both = root / "megatron", root / "hf", "--as-model"
    return {
        "planning DeepSeek-V3's export": jobs.measure(jobs.shardcheck, *export(root, "out"), "--dry-run"),
        "its whole diff": jobs.measure(jobs.diff_and_its_plan, *both),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=2, help="up to 4.5, which one safetensors file holds")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as root:
        results = compare(Path(root), options.gib, options.repeats) | plan(Path(root, "deepseek"))
    for name, result in results.items():
        print(f"{name:36}{jobs.costs(result)}")
    cmp, diff, cp, reshard, planning, both = results.values()
    figures = [
        ("diff, in times the time of cmp", diff["seconds"] / cmp["seconds"], 2),
        ("reshard, in times the time of cp (goal: 1.25)", reshard["seconds"] / cp["seconds"], 1.5),
        ("MiB above the imports", max(each["mib"] for each in (diff, reshard, planning)), 256),
        ("seconds of planning", planning["seconds"], 10),
        ("seconds of planning both sides of its diff", both["planned"], 10),
        ("MiB for that whole diff", both["mib"], 256),
    ]
    for what, figure, target in figures:
        print(f"{what}: {figure:.2f} (target: at most {target})")
    sys.exit(any(figure > target for _, figure, target in figures))


if __name__ == "__main__":
    main()
