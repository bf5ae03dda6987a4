"""Megatron saves flat ranges and loads our copies. Usage: torchrun ... flattened_ranks.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing.mapping import ShardedTensor

from shardcheck.cli import build_app

WHOLE = {
    "ranges": torch.arange(8.0).reshape(2, 4),
    "bias": torch.arange(6.0),
    "cut": -torch.arange(48.0).reshape(2, 4, 6),
    "stacked": torch.arange(48.0).reshape(2, 4, 6),
}


def flat(key, local, part, *offsets, **options):
    data = local.flatten()[part].clone()
    return ShardedTensor.from_rank_offsets_flat(
        key, data, local.shape, *offsets, flattened_range=part, **options
    )


def state(whole, rank):
    """Uneven ranges, and stacked layers that are cut by columns or into ranges."""
    held = {
        "ranges": flat("ranges", whole["ranges"], [slice(0, 3), slice(3, 8)][rank]),
        "bias": flat("bias", whole["bias"], [slice(0, 4), slice(4, 6)][rank]),
    }
    for layer in range(2):
        local = whole["cut"][layer].chunk(2, 1)[rank]
        held[f"cut{layer}"] = flat(
            "cut", local, slice(0, 12), (0, layer, 2), (2, rank, 2), prepend_axis_num=1
        )
        part = [slice(0, 7), slice(7, 24)][rank]
        held[f"stacked{layer}"] = flat(
            "stacked", whole["stacked"][layer], part, (0, layer, 2), prepend_axis_num=1
        )
    return held


# Its writer starts a process that imports this file.
if __name__ == "__main__":
    root = Path(sys.argv[1])
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    # Its save asks for a GPU only to wait for it and to agree on success.
    torch.cuda.synchronize = lambda: None
    torch.cuda.current_device = lambda: "cpu"
    # This version is from before NumPy 2.
    np.product = np.prod
    dist_checkpointing.save(state(WHOLE, rank), str(root / "saved"))
    dist.barrier()
    for arguments in [
        [root / "saved", root / "ours"],
        [root / "ours", root / "whole", "--to", "dcp"],
        [root / "saved", root / "cut", "--to", "dcp", "--layout", root / "layout.toml"],
    ]:
        build_app()(["reshard", *map(str, arguments)], standalone_mode=False)
    for name in ("whole", "cut"):
        blank = {key: torch.zeros_like(tensor) for key, tensor in WHOLE.items()}
        loaded = dist_checkpointing.load(state(blank, rank), str(root / name))
        for key, wanted in state(WHOLE, rank).items():
            assert torch.equal(loaded[key], wanted.data), (name, key)
    dist.destroy_process_group()
