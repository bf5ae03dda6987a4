"""dcp.save raises when an empty shard's offset lies inside a real shard.

_check_box_overlap says that a box with no elements overlaps the box around it.
The script takes the coordinator's step of dcp.save, with the plan that each rank would send it.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys

import torch
from torch.distributed.checkpoint import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

# The offset and length of each rank's shard of a vector of 4.
SHARDS = [(0, 4), (2, 0)]


def plan(offset, length):
    chunk = ChunkStorageMetadata(torch.Size([offset]), torch.Size([length]))
    data = TensorWriteData(chunk, TensorProperties(torch.float32), torch.Size([4]))
    item = WriteItem(MetadataIndex("bias", chunk.offsets), WriteItemType.SHARD, tensor_data=data)
    return SavePlan([item], planner_data={})


expected = "4 elements saved"
try:
    _, metadata = DefaultSavePlanner().create_global_plan([plan(*shard) for shard in SHARDS])
    actual = f"{sum(chunk.sizes[0] for chunk in metadata.state_dict_metadata['bias'].chunks)} elements saved"
except ValueError as error:
    actual = repr(error)

print("torch   ", torch.__version__)
print("expected", expected)
print("actual  ", actual)
sys.exit(0 if actual == expected else 1)
