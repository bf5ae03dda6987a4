"""Start-up of the commands against `import torch`. Usage: python tests/benchmarks/startup_commands.py

Each command runs in a fresh process on safetensors files of 40 KB, and the commands take turns.
Exits 1 if one takes more than a third of the time of the import.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import NUMPY

BASE = "import torch"
# Each one's arguments to Python, and its exit status.
COMMANDS = {
    BASE: (["-c", BASE], 0),
    "digest": (["-m", "shardcheck", "digest", "a.safetensors"], 0),
    "diff, equal": (["-m", "shardcheck", "diff", "a.safetensors", "a.safetensors"], 0),
    "diff, different": (["-m", "shardcheck", "diff", "a.safetensors", "b.safetensors"], 1),
    "no such file": (["-m", "shardcheck", "digest", "absent"], 2),
}


def seconds(arguments, status, folder):
    start = time.perf_counter()
    # As after a plain `pip install`, compiled modules are kept.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        for seed, name in enumerate("ab"):
            values = np.random.default_rng(seed).normal(size=(100, 67))
            tensors = {dtype: values.astype(NUMPY[dtype]) for dtype in ("float32", "bfloat16")}
            Path(folder, f"{name}.safetensors").write_bytes(tensorfile.encode(tensors))
        rounds = [{name: seconds(*how, folder) for name, how in COMMANDS.items()} for _ in range(repeats)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in COMMANDS}
    print(f"torch {version('torch')}, ml_dtypes {version('ml_dtypes')}, median of {repeats}")
    for name, median in medians.items():
        print(f"{name:18}{median:6.2f} s {median / medians[BASE]:6.2f} of the import")
    print("target: at most 0.33")
    sys.exit(any(median > medians[BASE] / 3 for name, median in medians.items() if name != BASE))


if __name__ == "__main__":
    main()
