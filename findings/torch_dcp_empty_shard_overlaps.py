"""dcp.save raises when an empty shard's offset lies inside a real shard.

_check_box_overlap says that a box with no elements overlaps the box around it.
Here each rank's planner says which part of a vector it holds.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType

# The offset and length of each rank's shard of a vector of 4.
SHARDS = [(0, 4), (2, 0)]


class OwnShard(dcp.DefaultSavePlanner):
    def create_local_plan(self):
        chunk = dcp.ChunkStorageMetadata(*(torch.Size([number]) for number in SHARDS[dist.get_rank()]))
        data = TensorWriteData(chunk, TensorProperties(torch.float32), torch.Size([4]))
        item = dcp.WriteItem(MetadataIndex("bias", chunk.offsets), WriteItemType.SHARD, tensor_data=data)
        return dcp.SavePlan([item], planner_data={})

    def resolve_data(self, item):
        return self.state_dict["bias"]


def save(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=len(SHARDS))
    try:
        dcp.save({"bias": torch.ones(SHARDS[rank][1])}, checkpoint_id=f"{folder}/saved", planner=OwnShard())
        outcome = "saved"
    except dcp.CheckpointException as error:
        outcome = repr(error.failures[0][0])
    Path(folder, f"outcome-{rank}").write_text(outcome)
    dist.barrier()


with tempfile.TemporaryDirectory() as folder:
    torch.multiprocessing.start_processes(save, (folder,), len(SHARDS), start_method="fork")
    expected, actual = "saved", Path(folder, "outcome-0").read_text()

print("torch   ", torch.__version__)
print("expected", expected)
print("actual  ", actual)
sys.exit(0 if actual == expected else 1)
