"""One tensor's place on a device mesh, for libraries that are told a mesh and not boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.padding import check_size
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import Fragment, Target
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.meshes import MeshLayout, Placement
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.dtypes import Array

P = TypeVar("P", Fragment, Target)


@dataclass(frozen=True)
class MeshTensor(Generic[P]):
    """The layout is only a hint: a wrapper must ask its library whether it means these `parts` by it."""

    name: str
    shape: Shape
    dtype: str
    axes: tuple[str, ...]
    # The ranks that hold it, with one dimension for each axis.
    ranks: Array
    placement: Placement
    parts: Sequence[P]

    def of_rank(self, rank: int) -> list[P]:
        return sorted((part for part in self.parts if part.rank == rank), key=lambda part: part.box)


def mesh_tensors(request: Request, layout_field: str, parts: Sequence[P]) -> list[MeshTensor[P]]:
    """`layout_field` is source_layout or target_layout."""
    layout = getattr(request, layout_field) if layout_field in request.document else None
    return [_on_mesh(same, layout) for same in grouped(parts, lambda part: part.logical_tensor_id)]


def _on_mesh(parts: Sequence[P], layout: MeshLayout | None) -> MeshTensor[P]:
    name, shape, dtype = parts[0].logical_tensor_id, parts[0].global_shape, parts[0].dtype
    check_size(shape)
    if any(part.flat_range for part in parts):
        raise Unsupported("a tensor on a mesh has no flat ranges")
    if any((part.global_shape, part.dtype) != (shape, dtype) for part in parts):
        raise Unsupported("a tensor on a mesh has one shape and one dtype")
    holders = sorted({part.rank for part in parts})
    if len(holders) == len(parts) and all(part.box == Box.whole(shape) for part in parts):
        return MeshTensor(name, shape, dtype, ("copies",), np.array(holders), Placement(()), parts)
    if layout is None or name not in layout.placements:
        raise Unsupported("the boxes do not come from a mesh")
    placement, sizes = layout.placements[name], dict(layout.mesh) or {"copies": 1}
    places = (placement.on.get(axis, range(size)) for axis, size in sizes.items())
    ranks = np.arange(layout.world_size).reshape(*sizes.values())[np.ix_(*places)]
    if sorted(ranks.flat) != holders or any(dim >= len(shape) for _, dim in placement.cuts):
        raise Unsupported("the ranks do not hold what the mesh says")
    return MeshTensor(name, shape, dtype, tuple(sizes), ranks, placement, parts)
