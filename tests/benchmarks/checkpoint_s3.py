"""`digest` from an S3 server on loopback against a plain download: python -m tests.benchmarks.checkpoint_s3

It needs the extra `s3`, and SeaweedFS's `weed` on the PATH. Exits 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import checkpoint_jobs as jobs
from tests.libraries.s3 import server

MOST_TIMES, MOST_MIB = 1.5, 256


def digest_of(path):
    command = [sys.executable, "-m", "shardcheck", "digest", path, "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["digest"]


def upload(root, client, name, count, side):
    """The URL and size of a DCP folder of 8 ranks, and of the same tensors as safetensors."""
    root = root / name
    root.mkdir()
    jobs.measure(jobs.make_source, root / "dcp", "dcp", count, side)
    jobs.measure(jobs.shardcheck, "reshard", root / "dcp", root / "hf", "--to", "hf", "--no-sync")
    found = {}
    for kind in ("dcp", "hf"):
        url, files = f"s3://{server.BUCKET}/{name}/{kind}", list((root / kind).iterdir())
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
        tiny = upload(Path(name), client, "tiny", 2, 24)
        for kind, (url, size) in upload(Path(name), client, "real", options.tensors, 4096).items():
            contenders = jobs.s3_download, jobs.s3_digest
            rounds = [
                [jobs.measure(job, url, warm_up=[tiny[kind][0]]) for job in contenders]
                for _ in range(options.repeats)
            ]
            plain, ours = (
                {key: statistics.median(each[key] for each in results) for key in results[0]}
                for results in zip(*rounds, strict=True)
            )
            times = ours["seconds"] / plain["seconds"]
            print(f"{kind}: {size / 2**30:.2f} GiB, median of {options.repeats}")
            for label, result in (("download", plain), ("digest", ours)):
                costs = f"{result['seconds']:6.2f} s {result['cpu']:6.2f} s CPU {result['mib']:5.0f} MiB"
                fetched = (
                    f"{result['fetched'] / size:.5f} times its bytes in {result['requests']:.0f} requests"
                )
                print(f"  {label:9}{costs}  {fetched}")
            print(f"  {times:.2f} times the download's time (targets: {MOST_TIMES} times, {MOST_MIB} MiB)")
            missed |= times > MOST_TIMES or ours["mib"] > MOST_MIB or ours["fetched"] > size
    sys.exit(missed)


if __name__ == "__main__":
    main()
