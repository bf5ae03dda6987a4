"""A quantised `diff` and `--adapter` against scripts. Usage: python tests/benchmarks/checkpoint_release.py

The model is a random bfloat16 Llama. One script dequantises its Q4_0 file with gguf-py and takes each
relative error. The other merges a LoRA of rank 16 with PEFT, which must be installed, and calls `allclose`.
The cache is warm, and every contender first does a tiny job, untimed. Exits 1 if a target is missed.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import checkpoint_jobs as jobs


def contenders(root, layers, width):
    jobs.measure(jobs.make_release, root, layers, width)
    base, file, adapter, merged = (root / name for name in ("base", "model.gguf", "adapter", "merged"))
    return {
        "a script with gguf-py": (jobs.gguf_script, (base, file)),
        "diff --as-model": (jobs.shardcheck, ("diff", base, file, "--as-model")),
        "a script with PEFT": (jobs.peft_script, (base, merged, adapter)),
        "diff --adapter": (jobs.shardcheck, ("diff", base, merged, "--adapter", adapter)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=2)
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as root:
        # A layer has 128 MiB.
        real = contenders(Path(root, "real"), math.ceil(options.gib * 8), 2048)
        tiny = contenders(Path(root, "tiny"), 1, 128)
        results = {
            name: jobs.measure(job, *given, warm_up=tiny[name][1]) for name, (job, given) in real.items()
        }
        adapter = Path(root, "real/adapter/adapter_model.safetensors").stat().st_size / 2**20
    for name, result in results.items():
        print(f"{name:24}{result['seconds']:6.2f} s {result['cpu']:6.2f} s CPU {result['mib']:6.0f} MiB")
    by_gguf, quantised, by_peft, merged = results.values()
    figures = [
        ("the quantised diff, in times its script's time", quantised["seconds"] / by_gguf["seconds"], 0.5),
        ("--adapter, in times its script's time", merged["seconds"] / by_peft["seconds"], 0.5),
        ("MiB above the imports and the adapter", max(quantised["mib"], merged["mib"] - adapter), 256),
    ]
    for what, figure, target in figures:
        print(f"{what}: {figure:.2f} (target: at most {target})")
    sys.exit(any(figure > target for _, figure, target in figures))


if __name__ == "__main__":
    main()
