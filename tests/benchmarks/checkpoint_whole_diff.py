"""`diff --as-model` against cmp, as whole processes. Usage: python tests/benchmarks/checkpoint_whole_diff.py

Each side is a Hugging Face folder with a bfloat16 Llama of 1.6 GiB, normally distributed, in a warm cache.
One pair is equal, and in the other every matrix differs by noise. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import checkpoint_jobs as jobs
import torch
from checkpoint_models import LARGE
from safetensors.torch import save_file

from shardcheck.models.catalogue import builtin_model, describe

# The other side, the exit status, and the target in times cmp's time.
ROWS = {"equal": ("copy", 0, 0.6), "every matrix differs": ("noisy", 1, 1.25)}


def save(root, layers):
    config = builtin_model("llama").config | LARGE | {"num_hidden_layers": layers}
    config |= {"dtype": "bfloat16", "torch_dtype": "bfloat16"}
    shapes = {name: torch.Size(each.shape) for name, each in describe(config).tensors.items()}
    length = max(shape.numel() for shape in shapes.values()) + len(shapes)
    plain, noise = torch.randn(2, length, generator=torch.Generator().manual_seed(0)) * 0.02
    for variant, matrices in {"plain": plain, "copy": plain, "noisy": plain + 0.05 * noise}.items():
        (root / variant).mkdir()
        (root / variant / "config.json").write_text(json.dumps(config))
        tensors = {
            name: (matrices if len(shape) > 1 else plain)[number:][: shape.numel()].view(shape).bfloat16()
            for number, (name, shape) in enumerate(shapes.items())
        }
        save_file(tensors, root / variant / "model.safetensors", {"format": "pt"})
    os.sync()
    # A fast wrong answer counts for nothing.
    command = [*jobs.COMMAND, "diff", root / "plain", root / "noisy", "--as-model", "--json"]
    found = json.loads(subprocess.run(command, capture_output=True).stdout)["different"]
    assert found.keys() == {name for name, shape in shapes.items() if len(shape) > 1}
    assert all(each["values"]["max_absolute"] > 0 for each in found.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=26, help="each of 60 MiB")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        save(root := Path(folder), options.layers)
        files = [root / name / "model.safetensors" for name in ("plain", "copy")]
        size, commands = files[0].stat().st_size / 2**30, {"cmp": (["cmp", *files], 0)}
        for name, (other, status, _) in ROWS.items():
            commands[name] = [*jobs.COMMAND, "diff", root / "plain", root / other, "--as-model"], status
        _warming, *rounds = (
            {
                name: jobs.whole_process(*command, status=status)
                for name, (command, status) in commands.items()
            }
            for _ in range(options.repeats + 1)
        )
    results, missed = {name: jobs.medians([each[name] for each in rounds]) for name in commands}, False
    print(f"median of {options.repeats}")
    for name, result in results.items():
        print(f"{name:22}{jobs.costs(result)}")
    for name, (_, _, most) in ROWS.items():
        ratio = results[name]["seconds"] / results["cmp"]["seconds"]
        print(
            f"diff --as-model of {size:.1f} GiB, {name}: {ratio:.2f} of cmp's time (target: at most {most})"
        )
        missed |= ratio > most
    sys.exit(missed)


if __name__ == "__main__":
    main()
