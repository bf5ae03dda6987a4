"""Resharding against stock DCP and cp, in one run. Usage: python tests/benchmarks/checkpoint_speed.py

The job is 64 bfloat16 tensors of 4096x4096 on 8 ranks, half cut by rows and half by columns. The cache is
warm and nothing is synced. To leave out start-up, every contender first does a tiny job, untimed.
Exits 1 if a target is missed. That of twice DCP's speed applies only on a CPU with SHA instructions.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import checkpoint_jobs as jobs


def contenders(root, count, side):
    """Makes the sources. Gives each contender's job, its arguments and its ranks. All write root/out."""
    source, shards, out, layout = (root / name for name in ("dcp", "shards", "out", "layout.toml"))
    root.mkdir()
    layout.write_text(jobs.LAYOUT)
    for folder in (source, shards):
        jobs.measure(jobs.make_source, folder, folder.name, count, side)
    ours = ("reshard", source, out, "--layout", layout, "--no-sync")
    ours_to_hf = ("reshard", shards, out, "--to", "hf", "--no-sync")
    return {
        "cp": (jobs.cp, (source, out), 1),
        "sha256 alone": (jobs.sha256_alone, (out, count, side), 1),
        "shardcheck, DCP on 8 to ours on 3": (jobs.shardcheck, ours, 1),
        "stock DCP, load and save on 3": (jobs.stock_dcp, (source, out, count, side), jobs.TARGET_RANKS),
        "shardcheck, DCP's shards to hf": (jobs.shardcheck, ours_to_hf, 1),
        "consolidate_safetensors_files": (jobs.consolidate, (shards, out, count), 1),
    }


def compare(root, count, side, repeats):
    real, tiny = contenders(root / "real", count, side), contenders(root / "tiny", 2, 24)
    out, rounds = root / "real/out", {name: [] for name in real}
    for _ in range(repeats):
        for name, (job, arguments, ranks) in real.items():
            rounds[name].append(jobs.measure(job, *arguments, output=out, ranks=ranks, warm_up=tiny[name][1]))
            shutil.rmtree(root / "tiny/out")
    # A fast wrong answer counts for nothing.
    for job, arguments, _ in real.values():
        if job is jobs.shardcheck:
            jobs.measure(job, *arguments)
            subprocess.run([sys.executable, "-m", "shardcheck", "diff", root / "real/dcp", out], check=True)
            shutil.rmtree(out)
    return {name: jobs.medians(results) for name, results in rounds.items()}


def has_sha_instructions():
    """x86 calls them sha_ni, and Arm sha2."""
    return not {"sha_ni", "sha2"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=64)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as root:
        results = compare(Path(root), options.tensors, options.side, options.repeats)
    print(f"{options.tensors * options.side**2 * 2 / 2**30:g} GiB, median of {options.repeats}")
    for name, result in results.items():
        print(f"{name:36}{jobs.costs(result)}")
    cp, sha256, ours, dcp, ours_to_hf, consolidate = (result["seconds"] for result in results.values())
    applies = has_sha_instructions()
    target = f"at least 2 on a CPU with SHA instructions, which this one {'has' if applies else 'lacks'}"
    print(f"{dcp / ours:.2f} times the speed of stock DCP (target: {target})")
    print(f"{dcp / sha256:.2f} times is the most that this CPU's sha256 leaves room for")
    print(f"{consolidate / ours_to_hf:.2f} times the speed of consolidation (target: at least 3)")
    print(f"{ours / cp:.2f} times the time of cp (goal: at most 1.25)")
    sys.exit((applies and dcp / ours < 2) or consolidate / ours_to_hf < 3)


if __name__ == "__main__":
    main()
