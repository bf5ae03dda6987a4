"""load_state_dict loads zeros in place of a flat range that happens to be a box.

A [2, 2] tensor is stored as elements 0:1 and 1:4, as a sharded optimizer stores it. The second range is
widened to its bounding box, with zeros for the first, which is left out of that step; the zeros then win.
Each rank's part is written by save_state_dict, and the two metadata files are merged as its ranks would do.

Seen in Paddle 3.3.1. Exits 1 while the fault is there.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import paddle
from paddle.distributed import ShardedWeight

expected = [1.0, 2.0, 3.0, 4.0]
BOX = (2, 2), (2, 2), (0, 0)

with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
    for rank, part in enumerate([slice(0, 1), slice(1, 4)]):
        own = Path(scratch, str(rank))
        shard = ShardedWeight("w", paddle.to_tensor(expected[part]), *BOX, True, part)
        paddle.distributed.save_state_dict({"w": shard}, str(own))
        shutil.move(own / "0_0.distcp", Path(folder, f"{rank}_0.distcp"))
        metadata = paddle.load(str(own / "0.metadata"))
        if rank == 0:
            merged = metadata
        else:
            merged.state_dict_metadata["w"] += metadata.state_dict_metadata["w"]
            merged.storage_metadata |= dict.fromkeys(metadata.storage_metadata, f"{rank}_0.distcp")
    paddle.save(merged, str(Path(folder, "0.metadata")))
    loaded = ShardedWeight("w", paddle.full((2, 2), -1.0), *BOX)
    paddle.distributed.load_state_dict({"w": loaded}, folder)
actual = loaded.local_tensor.flatten().tolist()

print("expected", expected)
print("actual  ", actual)
sys.exit(int(actual != expected))
