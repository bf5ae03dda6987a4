"""consolidate_safetensors_files raises TypeError on any integer or bool tensor.

_parse_input_metadata asks torch.finfo for the size of an element.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

expected = torch.tensor([1, 2, 3])

with tempfile.TemporaryDirectory() as folder:
    writer = dcp.HuggingFaceStorageWriter(folder, save_distributed=True, enable_consolidation=True)
    try:
        dcp.save({"steps": expected}, storage_writer=writer, no_dist=True)
        actual = load_file(next(Path(folder).glob("*.safetensors")))["steps"]
    except dcp.CheckpointException as error:
        actual = repr(error.failures[0][0])

print("torch   ", torch.__version__)
print("expected", expected)
print("actual  ", actual)
sys.exit(0 if isinstance(actual, torch.Tensor) and torch.equal(actual, expected) else 1)
