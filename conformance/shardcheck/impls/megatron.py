"""megatron-core's `dist_checkpointing`, on real ranks."""

import math
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing.core import CheckpointingConfig, CheckpointingException, save_config
from torch.distributed.checkpoint.api import CheckpointException

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.impls.collective_steps import on_first_rank
from shardcheck.kit import dcp
from shardcheck.kit.padding import destination, padded
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import Part
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.boxes import Shape


class Megatron:
    """Only the load is judged. DCP writes the checkpoint for it, without empty boxes."""

    version = version("megatron-core")
    distributed = True

    def reshard(self, request: Request) -> dict[str, Any]:
        if request.statements:
            raise Unsupported("Megatron has no statements")
        if any(target.flat_range for target in request.targets):
            raise Unsupported("Megatron no longer loads flat ranges")
        folder = request.output / "checkpoint"
        self._write(request, folder)
        mine = [target for target in request.targets if target.rank == request.rank]
        # Some of its checks are assertions.
        with refusing(CheckpointingException, CheckpointException, AssertionError):
            state = {
                target.payload_key: _sharded_tensor(target, request.targets, to_torch(destination(target)))
                for target in mine
            }
            loaded = dist_checkpointing.load(state, str(folder))
        return {target.payload_key: padded(target, loaded[target.payload_key]) for target in mine}

    def _write(self, request: Request, folder: Path) -> None:
        on_first_rank(lambda: _write_checkpoint(request, folder))


class Save(Megatron):
    """Its own save, and then its load."""

    name = "megatron-save"
    grades = ("values",)

    def _write(self, request: Request, folder: Path) -> None:
        source = request.read_source(sees={"targets"})
        if any(fragment.flat_range for fragment in source.fragments):
            raise Unsupported("Megatron no longer saves flat ranges")
        state = {
            str(number): _sharded_tensor(fragment, source.fragments, source.tensor(fragment))
            for number, fragment in enumerate(source.of_rank(request.rank))
        }
        on_first_rank(folder.mkdir)
        with patch.multiple(torch.cuda, current_device=lambda: "cpu", synchronize=lambda: None):
            dist_checkpointing.save(state, str(folder))


def _write_checkpoint(request: Request, folder: Path) -> None:
    source = request.read_source(sees={"files", "file_list", "targets"})
    dcp.write_dcp(source, folder)
    save_config(CheckpointingConfig("torch_dist"), str(folder))
    torch.save({}, folder / "common.pt")


def _sharded_tensor(part: Part, parts: Sequence[Part], data: torch.Tensor) -> Any:
    siblings = [other for other in parts if other.logical_tensor_id == part.logical_tensor_id]
    return dist_checkpointing.ShardedTensor(
        key=part.logical_tensor_id,
        data=data,
        dtype=data.dtype,
        local_shape=part.element_extent,
        global_shape=part.global_shape,
        global_offset=part.element_offset,
        axis_fragmentations=_grid(siblings),
        replica_id=[other for other in siblings if other.box == part.box].index(part),
    )


def _grid(parts: Sequence[Part]) -> Shape | None:
    """Pieces along each dimension, if the cut is even. Only then does Megatron check the boxes itself."""
    shape, extent, boxes = parts[0].global_shape, parts[0].element_extent, {p.box for p in parts}
    if 0 in extent or any(box.extent != extent for box in boxes):
        return None
    edges = (shape, *(box.offset for box in boxes))
    if any(edge % length for point in edges for edge, length in zip(point, extent, strict=True)):
        return None
    counts = tuple(size // length for size, length in zip(shape, extent, strict=True))
    return counts if math.prod(counts) == len(boxes) else None
