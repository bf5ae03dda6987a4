"""dcp.load silently puts the wrong elements into a DTensor whose local shard is strided.

Flattening a matrix that is sharded by columns gives such a DTensor. DCP takes its shard for one unbroken run.

torch 2.10 has the fault but refuses this `view`; there, a `_StridedShard` placement shows it.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh


def run(rank, folder, results):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    dcp.save({"w": torch.arange(8.0)}, checkpoint_id=f"{folder}/checkpoint")
    columns = distribute_tensor(torch.zeros(2, 4), init_device_mesh("cpu", (2,)), [Shard(1)])
    state = {"w": columns.view(8)}
    dcp.load(state, checkpoint_id=f"{folder}/checkpoint")
    results[rank] = state["w"].full_tensor()
    dist.destroy_process_group()


if __name__ == "__main__":
    results = torch.zeros(2, 8).share_memory_()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (folder, results), 2, start_method="fork")
    expected, actual = torch.arange(8.0).tolist(), results[0].tolist()
    print("torch   ", torch.__version__)
    print("expected", expected)
    print("actual  ", actual)
    sys.exit(0 if actual == expected else 1)
