"""load_state_dict loads zeros in place of a flat range that happens to be a box.

A [2, 2] tensor is stored as elements 0:1 and 1:4, as a sharded optimizer stores it. The second range is
widened to its bounding box, with zeros for the first, which is left out of that step; the zeros then win.

Seen in paddlepaddle 3.3.1. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight

expected = [1.0, 2.0, 3.0, 4.0]
BOX = (2, 2), (2, 2), (0, 0)


def save(folder):
    paddle.distributed.init_parallel_env()
    part = [slice(0, 1), slice(1, 4)][paddle.distributed.get_rank()]
    shard = ShardedWeight("w", paddle.to_tensor(expected[part]), *BOX, True, part)
    paddle.distributed.save_state_dict({"w": shard}, folder)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        paddle.distributed.spawn(save, (folder,), nprocs=2, backend="gloo")
        loaded = ShardedWeight("w", paddle.full((2, 2), -1.0), *BOX)
        paddle.distributed.load_state_dict({"w": loaded}, folder)
    actual = loaded.local_tensor.flatten().tolist()

    print("expected", expected)
    print("actual  ", actual)
    sys.exit(int(actual != expected))
