"""consolidate_safetensors_files turns every tensor with no dimensions into zero.

_write_sub_tensor_to_file_optimized takes the shape [] for an empty tensor, and copies nothing.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

expected = torch.tensor(3.5)

with tempfile.TemporaryDirectory() as folder:
    writer = dcp.HuggingFaceStorageWriter(folder, save_distributed=True, enable_consolidation=True)
    dcp.save({"scale": expected}, storage_writer=writer, no_dist=True)
    actual = load_file(next(Path(folder).glob("*.safetensors")))["scale"]

print("torch   ", torch.__version__)
print("expected", expected)
print("actual  ", actual)
sys.exit(0 if torch.equal(actual, expected) else 1)
