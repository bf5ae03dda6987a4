"""megatron-core's `dist_checkpointing.load`, on real ranks.

Only the load is judged. DCP writes the checkpoint for it, without empty boxes.
"""

import math
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing.core import CheckpointingConfig, CheckpointingException, save_config
from torch.distributed.checkpoint.api import CheckpointException

from shardcheck.contract.arrays import to_torch
from shardcheck.contract.boxes import Shape
from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.contract.fragments import Target
from shardcheck.impls.together import on_first_rank
from shardcheck.kit import dcp
from shardcheck.kit.padding import destination, padded
from shardcheck.kit.request import Request


class Megatron:
    version = version("megatron-core")
    distributed = True

    def reshard(self, request: Request) -> dict[str, Any]:
        if request.statements:
            raise Unsupported("Megatron has no statements")
        if any(target.flat_range for target in request.targets):
            raise Unsupported("Megatron no longer loads flat ranges")
        folder = request.output / "checkpoint"
        on_first_rank(lambda: _write_checkpoint(request, folder))
        mine = [target for target in request.targets if target.rank == request.rank]
        # Some of its checks are assertions.
        with refusing(CheckpointingException, CheckpointException, AssertionError):
            state = {target.payload_key: _sharded_tensor(target, request.targets) for target in mine}
            loaded = dist_checkpointing.load(state, str(folder))
        return {target.payload_key: padded(target, loaded[target.payload_key]) for target in mine}


def _write_checkpoint(request: Request, folder: Path) -> None:
    source = request.read_source(sees={"files", "file_list", "targets"})
    dcp.write_dcp(source, folder)
    save_config(CheckpointingConfig("torch_dist"), str(folder))
    torch.save({}, folder / "common.pt")


def _sharded_tensor(target: Target, targets: Sequence[Target]) -> Any:
    siblings = [other for other in targets if other.logical_tensor_id == target.logical_tensor_id]
    data = to_torch(destination(target))
    return dist_checkpointing.ShardedTensor(
        key=target.logical_tensor_id,
        data=data,
        dtype=data.dtype,
        local_shape=target.element_extent,
        global_shape=target.global_shape,
        global_offset=target.element_offset,
        axis_fragmentations=_grid(siblings),
        replica_id=[other for other in siblings if other.box == target.box].index(target),
    )


def _grid(targets: Sequence[Target]) -> Shape | None:
    """Pieces along each dimension, if the cut is even. Only then does Megatron check the boxes itself."""
    shape, extent, boxes = targets[0].global_shape, targets[0].element_extent, {t.box for t in targets}
    if 0 in extent or any(box.extent != extent for box in boxes):
        return None
    edges = (shape, *(box.offset for box in boxes))
    if any(edge % length for point in edges for edge, length in zip(point, extent, strict=True)):
        return None
    counts = tuple(size // length for size, length in zip(shape, extent, strict=True))
    return counts if math.prod(counts) == len(boxes) else None
