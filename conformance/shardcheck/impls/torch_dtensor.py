"""DTensors on a device mesh, saved and loaded by torch.distributed.checkpoint on real ranks."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

# DTensor imports this on first use, which would cost every rank seconds of some case's time limit.
import torch._dynamo
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import Placement, _StridedShard

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.impls.collective_steps import on_first_rank, unanimously
from shardcheck.impls.meshes import MeshTensor, mesh_tensors
from shardcheck.kit import dcp
from shardcheck.kit.flaws import leaves_tensor
from shardcheck.kit.padding import destination, padded
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import Target
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.dtypes import Array

_NO_PLACEMENT = "no DTensor placement gives these boxes"


class TorchDTensor:
    version = torch.__version__
    distributed = True

    def __init__(self) -> None:
        # A mesh's process groups live as long as the process does.
        self._meshes: dict[str, DeviceMesh] = {}

    def reshard(self, request: Request) -> dict[str, Any]:
        if request.statements:
            raise Unsupported("DCP has no statements")
        source = request.read_source(sees={"files", "file_list", "replicas", "targets"})
        stored = mesh_tensors(request, "source_layout", source.fragments)
        wanted = mesh_tensors(request, "target_layout", request.targets)
        tensors: list[MeshTensor[Any]] = [*stored, *wanted]
        for tensor in tensors:
            self._mesh(tensor)
        unanimously(partial(self._check_placements, tensors, request.rank))
        saved = self._state_dict(stored, request.rank, source.array)
        loaded = self._state_dict(wanted, request.rank, destination)

        folder = request.output / "dcp"
        with refusing(CheckpointException):
            save(saved, storage_writer=FileSystemWriter(folder, sync_files=False))
        on_first_rank(lambda: source.spoil(dcp.rank_files(source, folder)))
        with refusing(CheckpointException):
            load(loaded, checkpoint_id=folder)
        return {
            target.payload_key: padded(target, piece)
            for tensor in wanted
            if tensor.name in loaded
            for target, piece in _split(tensor, request.rank, loaded[tensor.name])
        }

    def _mesh(self, tensor: MeshTensor[Any]) -> DeviceMesh | None:
        """None for a tensor that is not cut, which stays plain. Making a mesh is a collective."""
        if not tensor.placement.cuts:
            return None
        key = str(tensor.ranks.tolist())
        if key not in self._meshes:
            self._meshes[key] = DeviceMesh("cpu", tensor.ranks.tolist())
        return self._meshes[key]

    def _check_placements(self, tensors: Sequence[MeshTensor[Any]], rank: int) -> None:
        """Torch says what its placements mean, so that it is never blamed for a layout it was not told."""
        for tensor in tensors:
            if not (parts := tensor.of_rank(rank)):
                continue
            if any(map(leaves_tensor, parts)) or len(parts) != max(len(tensor.placement.sections), 1):
                raise Unsupported(_NO_PLACEMENT)
            positions = torch.arange(math.prod(tensor.shape)).reshape(tensor.shape)
            ours = _join(tensor, [positions.numpy()[part.box.selector] for part in parts])
            if (mesh := self._mesh(tensor)) is not None:
                positions = distribute_tensor(
                    positions, mesh, _placements(tensor), src_data_rank=None
                ).to_local()
            if not np.array_equal(positions.numpy(), ours):
                raise Unsupported(_NO_PLACEMENT)

    def _state_dict(
        self, tensors: Sequence[MeshTensor[Any]], rank: int, content: Callable[[Any], Array]
    ) -> dict[str, Any]:
        state = {}
        for tensor in tensors:
            if parts := tensor.of_rank(rank):
                local = to_torch(_join(tensor, [content(part) for part in parts]))
                if (mesh := self._mesh(tensor)) is not None:
                    whole = torch.empty(tensor.shape, device="meta")
                    local = DTensor.from_local(
                        local, mesh, _placements(tensor), shape=whole.shape, stride=whole.stride()
                    )
                state[tensor.name] = local
        return state


def _placements(tensor: MeshTensor[Any]) -> list[Placement]:
    """A shard is strided where its dimension is in pieces already, by sections or by a later mesh axis."""
    placements: list[Placement] = [Replicate()] * len(tensor.axes)
    cuts = [(tensor.axes.index(axis), dim) for axis, dim in tensor.placement.cuts]
    for step, (axis, dim) in enumerate(cuts):
        pieces = math.prod(tensor.ranks.shape[a] for a, d in cuts[:step] if d == dim and a > axis)
        if dim == tensor.placement.dim:
            pieces *= len(tensor.placement.sections) or 1
        placements[axis] = Shard(dim) if pieces == 1 else _StridedShard(dim, split_factor=pieces)
    return placements


def _join(tensor: MeshTensor[Any], pieces: Sequence[Array]) -> Array:
    """A rank's local tensor holds its share of each section, end to end."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, tensor.placement.dim)


def _split(tensor: MeshTensor[Target], rank: int, loaded: torch.Tensor) -> list[tuple[Target, Array]]:
    targets, dim = tensor.of_rank(rank), tensor.placement.dim or 0
    local = to_numpy(loaded.to_local() if isinstance(loaded, DTensor) else loaded)
    ends = np.cumsum([target.element_extent[dim] for target in targets[:-1]], dtype=int)
    return list(zip(targets, np.split(local, ends, dim) if len(targets) > 1 else [local], strict=True))
