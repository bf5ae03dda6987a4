"""dcp.save raises for a DTensor whose local shard is strided.

Flattening a matrix that is sharded by columns gives such a DTensor. DCP takes each shard for one unbroken
run, and then finds that the runs overlap.

torch 2.10 has the fault but refuses this `view`; there, a `_StridedShard` placement shows it.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh


def run(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    columns = distribute_tensor(torch.arange(8.0).reshape(2, 4), init_device_mesh("cpu", (2,)), [Shard(1)])
    state = {"w": torch.zeros(8)}
    try:
        dcp.save({"w": columns.view(8)}, checkpoint_id=f"{folder}/checkpoint")
        dcp.load(state, checkpoint_id=f"{folder}/checkpoint")
        outcome = str(state["w"].tolist())
    except dcp.CheckpointException as error:
        outcome = str(error).strip().splitlines()[-1]
    Path(folder, f"outcome-{rank}").write_text(outcome)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (folder,), 2, start_method="fork")
        expected, actual = str(torch.arange(8.0).tolist()), Path(folder, "outcome-0").read_text()
    print("torch   ", torch.__version__)
    print("expected", expected)
    print("actual  ", actual)
    sys.exit(0 if actual == expected else 1)
