"""`digest` from an S3 server on loopback against a plain download: python -m tests.benchmarks.checkpoint_s3

Both are timed as whole processes. It needs the extra `s3`, and SeaweedFS's `weed` on the PATH.
Exits 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import checkpoint_jobs as jobs
from tests.libraries.s3 import server

MOST_TIMES, MOST_MIB = 1.5, 256
# Every object, in ranges of 8 MiB on 8 threads, and kept nowhere.
DOWNLOAD = """
import sys, fsspec
from concurrent.futures import ThreadPoolExecutor
system, step = fsspec.filesystem("s3"), 8 * 2**20
parts = [(each["name"], at) for each in system.ls(sys.argv[1], True) for at in range(0, each["size"], step)]
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda part: len(system.cat_file(part[0], start=part[1], end=part[1] + step)), parts))
"""


def digest_of(path):
    command = [*jobs.COMMAND, "digest", path, "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["digest"]


def upload(root, client, count, side):
    """The URL and size of a DCP folder of 8 ranks, and of the same tensors as safetensors."""
    root = root / "sources"
    root.mkdir()
    jobs.measure(jobs.make_source, root / "dcp", "dcp", count, side)
    jobs.measure(jobs.shardcheck, "reshard", root / "dcp", root / "hf", "--to", "hf", "--no-sync")
    found = {}
    for kind in ("dcp", "hf"):
        url, files = f"s3://{server.BUCKET}/{kind}", list((root / kind).iterdir())
        for file in files:
            client.put_file(str(file), f"{url}/{file.name}")
        # A fast wrong answer counts for nothing.
        assert digest_of(url) == digest_of(root / kind)
        found[kind] = url, sum(file.stat().st_size for file in files)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=64, help="each of 32 MiB")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", help="a folder with room for four times the tensors")
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory(dir=options.scratch) as name, server.running(Path(name)) as (_, client):
        for kind, (url, size) in upload(Path(name), client, options.tensors, 4096).items():
            commands = (sys.executable, "-c", DOWNLOAD, url), (*jobs.COMMAND, "digest", url)
            rounds = [[jobs.whole_process(*each) for each in commands] for _ in range(options.repeats)]
            plain, ours = map(jobs.medians, zip(*rounds, strict=True))
            times, counted = ours["seconds"] / plain["seconds"], jobs.measure(jobs.s3_digest, url)
            print(f"{kind}: {size / 2**30:.2f} GiB, median of {options.repeats}")
            for label, result in (("download", plain), ("digest", ours)):
                print(f"  {label:9}{jobs.costs(result)}")
            print(f"  {counted['fetched'] / size:.5f} times its bytes in {counted['requests']} requests")
            print(
                f"  it needs {counted['mib']:.0f} MiB above the import of torch (target: at most {MOST_MIB})"
            )
            print(f"digest of {kind} on S3: {times:.2f} times a download (target: at most {MOST_TIMES})")
            missed |= times > MOST_TIMES or counted["mib"] > MOST_MIB or counted["fetched"] > size
    sys.exit(missed)


if __name__ == "__main__":
    main()
