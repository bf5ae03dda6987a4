"""A pickled DTensor, read without torch: its local piece, and where that lies in the whole."""

import math
from dataclasses import dataclass
from typing import Any

from shardcheck.checkpoints.files.pickles import Record, is_a
from shardcheck.checkpoints.files.state_dicts import ShardOfTensor
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes
from shardcheck.tensors.boxes import Box, Shape, chunk

_CUTS = ("Shard", "_StridedShard")


@dataclass(frozen=True)
class SavedDTensor(ShardOfTensor):
    local: Payload
    shape: Shape
    placements: tuple[Record, ...]
    # The attributes of its DeviceMesh, whose names depend on the version of torch.
    mesh: dict[str, Any]

    @property
    def mesh_shape(self) -> Shape:
        if "_layout" not in self.mesh:
            return sizes(self.mesh["mesh"].shape)
        layout = self.mesh["_layout"].fields
        axes = [axis.fields["shape"] for axis in layout["axes"]] if "axes" in layout else layout["shape"]
        return sizes(math.prod(axis) if isinstance(axis, tuple) else axis for axis in axes)

    @property
    def coordinate(self) -> Shape:
        """The place in the mesh of the rank that saved it."""
        return sizes(self.mesh["_coordinate_on_dim"])

    @property
    def world_size(self) -> int:
        """The least that its mesh allows."""
        return int(max(self.mesh.get("_flatten_rank_map") or self.mesh["_flatten_mesh_list"])) + 1

    @property
    def writer(self) -> int | None:
        """The rank that saved it, where the mesh says."""
        if self.mesh.get("_rank") is not None:
            return int(self.mesh["_rank"])
        if "_flatten_mesh_list" not in self.mesh:
            return None
        position = 0
        for index, size in zip(self.coordinate, self.mesh_shape, strict=True):
            position = position * size + index
        return int(self.mesh["_flatten_mesh_list"][position])

    def pieces(self, where: str) -> list[tuple[Shape, Payload]]:
        """What this rank holds, each with its offset."""
        for name in {type(placement).name for placement in self.placements} - {*_CUTS, "Replicate"}:
            cause = "whose ranks were never reduced" if "Partial" in name else "which is not read"
            raise Refusal(f"{where} is a {name} DTensor, {cause}", "invalid_document")
        box, local = self._box(where), self.local
        if local.shape == box.extent:
            return [(box.offset, local)]
        # Some versions give an empty shard the shape [0], whatever its tensor's.
        if box.size or local.nbytes:
            cause = f"is stored with shape {list(local.shape)}, but this rank's shard is {list(box.extent)}"
            raise Refusal(f"{where} {cause}", "shape_mismatch")
        return []

    def _box(self, where: str) -> Box:
        """Each mesh axis cuts what the one before it left, as `torch.chunk` does."""
        offset, extent = [0] * len(self.shape), list(self.shape)
        for dim in range(len(self.shape)):
            for axis in self._cutting_order(dim, where):
                offset[dim], extent[dim] = chunk(
                    offset[dim], extent[dim], self.mesh_shape[axis], self.coordinate[axis]
                )
        return Box(tuple(offset), tuple(extent))

    def describe(self) -> str:
        """The same on every rank."""
        placements = ", ".join(
            type(placement).name + (f"({_dim(placement)})" if _dim(placement) is not None else "")
            for placement in self.placements
        )
        return f"{self.local.dtype} {list(self.shape)} as {placements} on a mesh {list(self.mesh_shape)}"

    def _cutting_order(self, dim: int, where: str) -> list[int]:
        """A strided shard cuts after the later axes whose sizes multiply to its `split_factor`."""
        order: list[int] = []
        for axis, placement in reversed(list(enumerate(self.placements))):
            if (cut := _dim(placement)) is None or range(len(self.shape))[cut] != dim:
                continue
            factor = placement.fields["split_factor"] if is_a(placement, "_StridedShard") else 1
            pieces = [math.prod(self.mesh_shape[a] for a in order[:count]) for count in range(len(order) + 1)]
            if factor not in pieces:
                cause = "is a strided shard that is not one box of its tensor, which shardcheck does not read"
                raise Refusal(f"{where} {cause}", "invalid_document")
            order.insert(pieces.index(factor), axis)
        return order


def _dim(placement: Record) -> int | None:
    return int(placement.fields["dim"]) if type(placement).name in _CUTS else None


def read_dtensor(arguments: Any, state: Any) -> SavedDTensor:
    fields = {key: value for part in state for key, value in (part or {}).items()}
    local, spec = fields["_local_tensor"], fields["_spec"].fields
    if not isinstance(local, Payload):
        raise ValueError("a DTensor holds something other than a plain tensor")
    return SavedDTensor(local, sizes(arguments[2]), tuple(spec["placements"]), spec["mesh"].fields)
