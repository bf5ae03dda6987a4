"""A fused source that is written with ^T is unpacked as if one rank had saved it.

load_state_dict mixes gate and up, and only logs "No shard information found".
The same transpose in a statement of its own loads rightly.

Seen in paddlepaddle 3.3.1. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile

import paddle
from paddle.distributed import ShardedWeight


def save(folder):
    """Each rank has a row of gate and then one of up, so gate is 1, 2 and up is 10, 20."""
    paddle.distributed.init_parallel_env()
    rank = paddle.distributed.get_rank()
    rows = paddle.to_tensor([[1.0], [10.0]]) * (rank + 1)
    shard = ShardedWeight("fused", rows, (2, 1), (4, 1), (2 * rank, 0))
    paddle.distributed.save_state_dict({"fused": shard}, folder)


def gate(folder, statements, reverse=False):
    shape = (1, 2)
    state = {key: ShardedWeight(key, paddle.zeros(shape), shape, shape, (0, 0)) for key in ("gate", "up")}
    config = {"aoa_statements": statements, "aoa_config_reverse": reverse}
    paddle.distributed.load_state_dict(state, folder, aoa_config=config)
    return state["gate"].local_tensor.flatten().tolist()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        paddle.distributed.spawn(save, (folder,), nprocs=2, backend="gloo")
        expected = gate(folder, ["fused^T -> t", "t -> gate, up, fused_ffn"])
        actual = gate(folder, ["fused^T -> gate, up, fused_ffn"])

    print("expected gate", expected)
    print("actual gate  ", actual)
    sys.exit(int(actual != expected))
