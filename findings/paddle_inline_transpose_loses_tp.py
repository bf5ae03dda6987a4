"""A fused source that is written with ^T is unpacked as if one rank had saved it.

load_state_dict mixes gate and up, with no error. The same transpose in a statement of its own loads rightly.
Each rank's part is written by save_state_dict, and the two metadata files are merged as its ranks would do.

Seen in Paddle 3.3.1. Exits 1 while the fault is there.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import paddle
from paddle.distributed import ShardedWeight


def save_on_two_ranks(folder):
    """Each rank has a row of gate and then one of up, so gate is 1, 2 and up is 10, 20."""
    for rank, rows in enumerate([[[1.0], [10.0]], [[2.0], [20.0]]]):
        with tempfile.TemporaryDirectory() as own:
            shard = ShardedWeight("fused", paddle.to_tensor(rows), (2, 1), (4, 1), (2 * rank, 0))
            paddle.distributed.save_state_dict({"fused": shard}, own)
            shutil.move(Path(own, "0_0.distcp"), Path(folder, f"{rank}_0.distcp"))
            metadata = paddle.load(f"{own}/0.metadata")
        if rank == 0:
            merged = metadata
        else:
            merged.state_dict_metadata["fused"] += metadata.state_dict_metadata["fused"]
            merged.storage_metadata |= dict.fromkeys(metadata.storage_metadata, f"{rank}_0.distcp")
    paddle.save(merged, f"{folder}/0.metadata")


def gate(folder, statements, reverse=False):
    shape = (1, 2)
    state = {key: ShardedWeight(key, paddle.zeros(shape), shape, shape, (0, 0)) for key in ("gate", "up")}
    config = {"aoa_statements": statements, "aoa_config_reverse": reverse}
    paddle.distributed.load_state_dict(state, folder, aoa_config=config)
    return state["gate"].local_tensor.flatten().tolist()


with tempfile.TemporaryDirectory() as folder:
    save_on_two_ranks(folder)
    expected = gate(folder, ["fused^T -> t", "t -> gate, up, fused_ffn"])
    actual = gate(folder, ["fused^T -> gate, up, fused_ffn"])

print("expected gate", expected)
print("actual gate  ", actual)
sys.exit(int(actual != expected))
