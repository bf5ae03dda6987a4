"""Joins verl's rank files into a Hugging Face folder. It has a fault, which the README's first run finds."""

import shutil
import sys
from pathlib import Path

import torch
import torch.distributed.tensor
from safetensors.torch import save_file

source, target = map(Path, sys.argv[1:])
ranks = [torch.load(file) for file in sorted(source.glob("model_world_size_*_rank_*.pt"))]
joined = {name: torch.cat([rank[name].to_local() for rank in ranks]) for name in ranks[0]}
shutil.copytree(source / "huggingface", target)
save_file(joined, target / "model.safetensors")
