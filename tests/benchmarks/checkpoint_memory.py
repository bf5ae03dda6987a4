"""Peak resident memory above the import of torch. Usage: python tests/benchmarks/checkpoint_memory.py

Each command is one process, and our own imports count. It needs 40 GiB of disk. Exits 1 above the limit.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import checkpoint_jobs as jobs

LIMIT_MIB = 256
# The number of tensors, their side, and the ranks that saved them.
CHECKPOINTS = {"plain": (64, 4096, 8), "tenfold": (640, 4096, 8), "one-tensor": (1, 32768, 1)}


def peaks(root, count, side, ranks, every_command):
    source, out, layout, statements = (root / name for name in ("dcp", "out", "layout.toml", "map.txt"))
    layout.write_text(jobs.LAYOUT)
    statements.write_text("layers.0.columns^T -> layers.0.columns, dtype='float16'")
    jobs.measure(jobs.make_source, source, "dcp", count, side, ranks)
    reshard = ("reshard", source, out, "--no-sync")
    commands = {"digest": ("digest", source), "reshard": (*reshard, "--layout", layout)}
    if every_command:
        commands |= {
            "reshard to hf": (*reshard, "--to", "hf"),
            "reshard to dcp": (*reshard, "--layout", layout, "--to", "dcp"),
            "reshard, one transpose and cast": (*reshard, "--layout", layout, "--statements", statements),
        }
    for name, command in commands.items():
        yield name, jobs.measure(jobs.shardcheck, *command, output=out if "reshard" in command else None)
    shutil.rmtree(source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CHECKPOINTS, action="append")
    parser.add_argument("--shrink", type=int, default=1, help="divide each side by this power of two")
    parser.add_argument("--scratch", help="a folder on the disk to use")
    options = parser.parse_args()
    most = 0
    for name in options.only or CHECKPOINTS:
        count, side, ranks = CHECKPOINTS[name]
        side //= options.shrink
        print(f"{name}: {count} of {side}x{side}, {count * side**2 * 2 / 2**30:g} GiB")
        with tempfile.TemporaryDirectory(dir=options.scratch) as root:
            for command, result in peaks(Path(root), count, side, ranks, name != "tenfold"):
                print(f"  {command:34}{result['mib']:5.0f} MiB {result['seconds']:7.1f} s", flush=True)
                most = max(most, result["mib"])
    print(f"at most {most:.0f} MiB (target: at most {LIMIT_MIB})")
    sys.exit(most > LIMIT_MIB)


if __name__ == "__main__":
    main()
