"""HuggingFaceStorageWriter keeps only the last of a rank's shards of one tensor.

_write_files_from_queue collects a file's tensors in a dict by name, so each shard replaces the one before.
Here a planner writes a vector as two halves, as the default one does for a ShardedTensor with two local
shards. FileSystemWriter saves both.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType

expected = torch.tensor([1.0, 2.0, 3.0, 4.0])


def half(offset):
    chunk = dcp.ChunkStorageMetadata(torch.Size([offset]), torch.Size([2]))
    data = TensorWriteData(chunk, TensorProperties(torch.float32), expected.shape)
    return dcp.WriteItem(MetadataIndex("gate_up", chunk.offsets), WriteItemType.SHARD, tensor_data=data)


class Halves(dcp.DefaultSavePlanner):
    def create_local_plan(self):
        return dcp.SavePlan([half(0), half(2)], planner_data={})

    def resolve_data(self, item):
        return expected.narrow(0, item.index.offset[0], 2).clone()


with tempfile.TemporaryDirectory() as folder:
    control = {"gate_up": torch.zeros(4)}
    dcp.save({"gate_up": expected}, checkpoint_id=folder, planner=Halves(), no_dist=True)
    dcp.load(control, checkpoint_id=folder, no_dist=True)
    assert torch.equal(control["gate_up"], expected)

with tempfile.TemporaryDirectory() as folder:
    writer = dcp.HuggingFaceStorageWriter(folder, save_distributed=True, enable_consolidation=True)
    dcp.save({"gate_up": expected}, storage_writer=writer, planner=Halves(), no_dist=True)
    actual = load_file(next(Path(folder).glob("*.safetensors")))["gate_up"]

print("torch   ", torch.__version__)
print("expected", expected)
print("actual  ", actual)
sys.exit(0 if torch.equal(actual, expected) else 1)
