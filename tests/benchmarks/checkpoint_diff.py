"""`diff` against cmp, in one run. Usage: python tests/benchmarks/checkpoint_diff.py

Each side is 64 bfloat16 tensors of 4096x4096, normally distributed. It needs 7 times their size on
disk, and in the page cache. Every contender first does a tiny job, untimed. Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import checkpoint_jobs as jobs

LIMIT_MIB = 256
# The two sides with any options, and the target in times cmp's time. checkpoint_models.py has the others.
DIFFS = {
    "equal": ("plain copy", 1.25),
    "equal, DCP on 8 and safetensors": ("dcp plain", 2),
    "equal, DCP on 8 and ours on 3": ("dcp ours", 2),
    "all differ, by noise": ("plain noisy", None),
    "all differ, by noise, --json": ("plain noisy --json", None),
    "all differ, by a factor": ("plain scaled", None),
    "all differ, by swapped halves": ("plain swapped", None),
}


def contenders(root, count, side):
    root.mkdir()
    jobs.measure(jobs.make_variants, root, count, side)
    found = {"cmp": (jobs.cmp, [root / name / "model.safetensors" for name in ("plain", "copy")])}
    for name, (words, _) in DIFFS.items():
        a, b, *options = words.split()
        found[name] = jobs.diff, [int(not name.startswith("equal")), root / a, root / b, *options]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=64)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as root:
        real = contenders(Path(root, "real"), options.tensors, options.side)
        tiny = contenders(Path(root, "tiny"), 2, 24)
        rounds = [
            {name: jobs.measure(job, *words, warm_up=tiny[name][1]) for name, (job, words) in real.items()}
            for _ in range(options.repeats)
        ]
    print(f"{options.tensors * options.side**2 * 2 / 2**30:g} GiB a side, median of {options.repeats}")
    results = {name: jobs.medians([each[name] for each in rounds]) for name in real}
    missed = False
    for name, result in results.items():
        line = f"{name:34}{jobs.costs(result)}"
        if name in DIFFS:
            ratio, most = result["seconds"] / results["cmp"]["seconds"], DIFFS[name][1]
            line += f"  {ratio:5.2f} times cmp" + f" (target: at most {most})" * bool(most)
            missed |= result["mib"] > LIMIT_MIB or bool(most and ratio > most)
        print(line)
    print(f"MiB are above the import of torch (target: at most {LIMIT_MIB})")
    sys.exit(missed)


if __name__ == "__main__":
    main()
