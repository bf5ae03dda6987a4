"""`diff --mapping` against cmp, in one run. Usage: python tests/benchmarks/checkpoint_mapping.py

A is a bfloat16 Llama with the layers of a 7B one. Each mapping renames every tensor and permutes queries and
keys for RoPE. It needs 4 times A's size on disk and in the page cache. Exits 1 if a target is missed.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import checkpoint_jobs as jobs
import torch
from safetensors.torch import save_file

from shardcheck.models.catalogue import describe

LIMIT_MIB = 256
# What each mapping transposes.
TRANSPOSED = {"two matrices a layer": ("o_proj", "down_proj"), "every matrix of a layer": ("_proj",)}


def make(root, layers, hidden, width):
    heads = 32 if hidden > 64 else 4
    config = {"model_type": "llama", "dtype": "bfloat16", "hidden_size": hidden, "intermediate_size": width}
    config |= {"num_hidden_layers": layers, "num_attention_heads": heads, "vocab_size": 2 * hidden}
    tensors = describe(config).tensors
    pool = (
        torch.randn(hidden * width + len(tensors), generator=torch.Generator().manual_seed(0)) / 50
    ).bfloat16()
    state = {
        name: pool[start:][: torch.Size(each.shape).numel()].reshape(each.shape).clone()
        for start, (name, each) in enumerate(tensors.items())
    }
    (root / "a").mkdir(parents=True)
    (root / "a/config.json").write_text(json.dumps(config))
    save_file(state, root / "a/model.safetensors")
    shutil.copy(root / "a/model.safetensors", root / "copy")
    found = {"cmp": (jobs.cmp, [root / "a/model.safetensors", root / "copy"])}
    for number, (title, words) in enumerate(TRANSPOSED.items()):
        made, lines = {}, {}
        for name, tensor in state.items():
            is_transposed, attributes = any(word in name for word in words), ""
            if "q_proj" in name or "k_proj" in name:
                tensor = tensor.reshape(heads, 2, -1, hidden).swapaxes(1, 2).reshape(tensor.shape)
                attributes = f", axis={int(is_transposed)}, "
                attributes += "factors='[num_attention_heads, 2, -1]', permute='[0, 2, 1]'"
            made[f"b.{name}"] = (tensor.t() if is_transposed else tensor).contiguous()
            pattern = ".".join("$LAYER_ID" if word.isdigit() else word for word in name.split("."))
            lines[f"{pattern}{'^T' * is_transposed} -> b.{pattern}{attributes}"] = None
        save_file(made, b := root / f"b{number}.safetensors")
        (mapping := root / f"{number}.mapping").write_text("\n".join(lines))
        found[f"transposing {title}"] = jobs.diff, [0, root / "a", b, "--mapping", mapping]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as root:
        real, tiny = (
            make(Path(root, "real"), options.layers, 4096, 11008),
            make(Path(root, "tiny"), 1, 32, 80),
        )
        print(f"{Path(root, 'real/copy').stat().st_size / 2**30:.2f} GiB a side, median of {options.repeats}")
        rounds = [
            {name: jobs.measure(job, *words, warm_up=tiny[name][1]) for name, (job, words) in real.items()}
            for _ in range(options.repeats)
        ]
    missed = False
    for name in real:
        seconds, cpu, mib = (
            statistics.median(each[name][key] for each in rounds) for key in ("seconds", "cpu", "mib")
        )
        ratio = seconds / statistics.median(each["cmp"]["seconds"] for each in rounds)
        print(f"{name:38}{seconds:6.2f} s {cpu:6.2f} s CPU {mib:4.0f} MiB {ratio:5.2f} times cmp")
        missed |= mib > LIMIT_MIB or ratio > 1
    print(f"The targets are cmp's time and {LIMIT_MIB} MiB above the import of torch")
    sys.exit(missed)


if __name__ == "__main__":
    main()
