"""HuggingFaceStorageWriter keeps only the last of a rank's shards of one tensor.

_write_files_from_queue collects a file's tensors in a dict by name, so each shard replaces the one before.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed._shard.sharded_tensor import Shard, init_from_local_shards

expected = torch.tensor([1.0, 2.0, 3.0, 4.0])

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
halves = [Shard.from_tensor_and_offsets(expected[at : at + 2].clone(), [at], rank=0) for at in (0, 2)]
with tempfile.TemporaryDirectory() as folder:
    writer = dcp.HuggingFaceStorageWriter(folder, save_distributed=True, enable_consolidation=True)
    dcp.save({"gate_up": init_from_local_shards(halves, 4)}, storage_writer=writer)
    actual = load_file(next(Path(folder).glob("*.safetensors")))["gate_up"]
dist.destroy_process_group()

print("torch   ", torch.__version__)
print("expected", expected)
print("actual  ", actual)
sys.exit(0 if torch.equal(actual, expected) else 1)
