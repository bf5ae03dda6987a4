"""Validating and planning large manifests. Usage: python tests/benchmarks/checkpoint_manifest.py

Times `reshard --dry-run` to 3 ranks, from reading manifest.json on, for two shapes of manifest: many tensors
of 100 fragments each, and one tensor in a grid of tiles. The memory is the peak of the whole
process. Exits 1 if a target is missed.
"""

import argparse
import json
import math
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import checkpoint_jobs as jobs

from shardcheck.layouts.placement import Piece
from shardcheck.layouts.records import fragments_of, rank_file, record
from shardcheck.tensors.boxes import Box, TensorInfo
from shardcheck.tensors.tensorfile import make_header

TILE, FILES, MOST_GB = 4, 100, 1
DIGEST = "sha256:" + "0" * 64


def many_tensors(count):
    for name, dim in jobs.names(count // FILES).items():
        shape = (TILE, TILE * FILES) if dim else (TILE * FILES, TILE)
        for part in range(FILES):
            yield name, shape, (0, TILE * part) if dim else (TILE * part, 0)


def one_grid(count):
    columns = 10 ** (len(str(count)) // 2)
    for part in range(count):
        yield (
            "w.rows",
            (TILE * count // columns, TILE * columns),
            tuple(TILE * i for i in divmod(part, columns)),
        )


def write_checkpoint(folder, tiles):
    """A dry run reads no weights, so they are holes and their digests are made up."""
    info = TensorInfo((TILE, TILE), "float32")
    (typical,) = fragments_of([Piece("w", 0, Box.whole(info.shape), (0, 0), (0, 0))], {"w": info})
    typical, keys = (
        record(typical) | {"shard_digest_ref": DIGEST},
        defaultdict(list),
    )
    with (folder / "manifest.json").open("w") as manifest:
        for number, (name, shape, offset) in enumerate(tiles):
            rank = number % FILES
            # As `reshard` names them.
            suffix = f"#{number // FILES + 1}" if name == "w.rows" else ""
            key = name + suffix
            keys[rank_file(rank)].append((key, info))
            ids = {"fragment_id": f"{name}@{rank}{suffix}", "fragment_digest": f"sha256:{number:064x}"}
            ids |= {"payload_key": key, "logical_tensor_id": name, "fqn": name}
            place = {
                "global_shape": shape,
                "element_offset": offset,
                "topology_coordinates": [["rank", rank]],
            }
            manifest.write(",\n" if number else '{"fragments": [\n')
            manifest.write(json.dumps(typical | ids | place | {"payload_file": rank_file(rank)}))
        files = []
        for name, tensors in keys.items():
            with (folder / name).open("wb") as file:
                size = file.write(make_header(name, tensors, {})) + 4 * math.prod(info.shape) * len(tensors)
                files.append({"name": name, "size": file.truncate(size), "sha256": DIGEST})
        manifest.write(f'], "files": {json.dumps(files)}}}')


def dry_run(tiles):
    with tempfile.TemporaryDirectory() as name:
        source, layout = Path(name, "source"), Path(name, "layout.toml")
        source.mkdir()
        layout.write_text(jobs.LAYOUT)
        write_checkpoint(source, tiles)
        return jobs.whole_process(
            *jobs.COMMAND, "reshard", source, Path(name, "out"), "--layout", layout, "--dry-run"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fragments", type=int, default=100_000, help="a power of ten; then ten times as many"
    )
    count = parser.parse_args().fragments
    missed = False
    for tiles in (many_tensors, one_grid):
        seconds = []
        for fragments in (count, 10 * count):
            result = dry_run(tiles(fragments))
            seconds.append(result["seconds"])
            print(f"{tiles.__name__:13}{fragments:9} fragments {jobs.costs(result)}", flush=True)
        print(f"{seconds[1] / seconds[0]:.1f} times as long (targets: under 10 s, and at most 13 times)")
        missed |= seconds[0] >= 10 or seconds[1] > 13 * seconds[0]
        gb, judged = result["mib"] * 2**20 / 1e9, fragments == 1_000_000
        print(f"A plan of {fragments:,} fragments: {gb:.2f} GB" + f" (target: at most {MOST_GB})" * judged)
        missed |= judged and gb > MOST_GB
    sys.exit(missed)


if __name__ == "__main__":
    main()
