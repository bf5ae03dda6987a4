"""consolidate_safetensors_files silently writes an unreadable file for a complex64 tensor.

_parse_input_metadata takes the size of an element from torch.finfo, which gives that of the real part.

Seen in torch 2.13.0. Exits 1 while the fault is there.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors import SafetensorError
from safetensors.torch import load_file

expected = torch.tensor([1 + 2j, 3 + 4j])

with tempfile.TemporaryDirectory() as folder:
    writer = dcp.HuggingFaceStorageWriter(folder, save_distributed=True, enable_consolidation=True)
    dcp.save({"freqs": expected}, storage_writer=writer, no_dist=True)
    try:
        actual = load_file(next(Path(folder).glob("*.safetensors")))["freqs"]
    except SafetensorError as error:
        actual = repr(error)

print("torch   ", torch.__version__)
print("expected", expected)
print("actual  ", actual)
sys.exit(0 if isinstance(actual, torch.Tensor) and torch.equal(actual, expected) else 1)
