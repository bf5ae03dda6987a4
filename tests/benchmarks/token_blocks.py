"""Opening and reading token shards with the real sizes. Usage: python tests/benchmarks/token_blocks.py"""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import psutil

from shardcheck.authoring.tokens.sequences import build_shards
from shardcheck.authoring.tokens.storing import store
from shardcheck.reference.tokens import TokenBlocks

PARAMETERS = {"W": 128, "K": 5, "topk": 20, "tap_layers": [2, 31, 60], "hidden": 5120}
SHARD = {"sequences": [{"L": 640, "gen_start": 256}] * 8}


def write(folder):
    for name, data in store(build_shards({**PARAMETERS, "file": [SHARD] * 4})).items():
        (folder / name).write_bytes(data)


def measure(folder):
    before, start = psutil.Process().memory_info().rss, time.process_time()
    blocks = TokenBlocks(folder, "train")
    opened = time.process_time()
    for index in random.Random(0).sample(range(len(blocks)), 1000):
        blocks[index]
    read, grown = time.process_time() - opened, psutil.Process().memory_info().rss - before
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{size / 2**20:.0f} MiB, {len(blocks)} blocks, in CPU time")
    print(f"open {opened - start:.2f} s; {read:.2f} ms a block; memory grew by {grown / 2**20:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # In another process, so that its memory is not counted.
        writer = multiprocessing.get_context("fork").Process(target=write, args=[Path(scratch)])
        writer.start()
        writer.join()
        measure(Path(scratch))
