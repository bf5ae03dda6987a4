"""Megatron saves, we reshard, and Megatron loads. Usage: torchrun ... checkpoint_ranks.py FOLDER"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing.mapping import ShardedObject, ShardedTensor
from megatron.core.dist_checkpointing.strategies.torch import TorchDistSaveShardedStrategy

from shardcheck.cli import build_app

WEIGHT = torch.arange(48.0).reshape(2, 4, 6)


def state(weight, note, rank):
    """Two layers stacked under one key, as Megatron stores them, and cut by columns."""
    layers = {
        f"layer{i}": ShardedTensor.from_rank_offsets(
            "layers.weight", weight[i].chunk(2, 1)[rank].clone(), (0, i, 2), (2, rank, 2), prepend_axis_num=1
        )
        for i in range(2)
    }
    return {**layers, "note": ShardedObject("note", note, (2,), (rank,))}


# Its writer starts a process that imports this file.
if __name__ == "__main__":
    root = Path(sys.argv[1])
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    # Its save asks for a GPU only to wait for it and to agree on success.
    torch.cuda.synchronize = lambda: None
    torch.cuda.current_device = lambda: "cpu"
    strategy = TorchDistSaveShardedStrategy("torch_dist", 1, cached_metadata=True)
    dist_checkpointing.save({**state(WEIGHT, f"from {rank}", rank), "step": 7}, str(root / "saved"), strategy)
    dist.barrier()
    arguments = [
        "reshard",
        root / "saved",
        root / "resharded",
        "--to",
        "dcp",
        "--layout",
        root / "layout.toml",
    ]
    build_app()(list(map(str, arguments)), standalone_mode=False)
    loaded = dist_checkpointing.load(state(torch.zeros_like(WEIGHT), None, rank), str(root / "resharded"))
    torch.save(loaded, root / f"loaded{rank}.pt")
    dist.destroy_process_group()
