"""A layout with its rules resolved: how each tensor lies on a mesh.

A request's `source_layout` and `target_layout` are these, and the request schema describes each field.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from shardcheck.layouts.fragments import Part, Size
from shardcheck.tensors.boxes import Shape

Count = Annotated[int, msgspec.Meta(ge=1)]


@dataclass(frozen=True)
class Placement:
    """How one tensor is laid out. It is replicated over every mesh axis not named here or by its buffer."""

    # (mesh axis, dimension), in the order of cutting.
    cuts: tuple[tuple[str, Size], ...]
    on: dict[str, tuple[Size, ...]] = field(default_factory=dict)
    sections: tuple[Size, ...] = ()
    pad_to: Count = 1
    # The rest come from a layout's rules. A request leaves them to its boxes.
    before: Shape | None = None
    after: Shape | None = None
    # The mesh axis whose dimension has the sections. For each section, it cuts these heads or lengths.
    lead: str | None = None
    heads: Shape = ()
    lengths: tuple[Shape, ...] = ()
    # Names the rule in an error.
    origin: str = field(default="", compare=False, repr=False)

    @property
    def dim(self) -> int | None:
        """The dimension that is cut first; None if the tensor is not cut."""
        return self.cuts[0][1] if self.cuts else None


@dataclass(frozen=True)
class FlatBuffer:
    name: str
    over: str
    align: Count
    joined: bool
    tensors: tuple[str, ...]


@dataclass(frozen=True)
class MeshLayout:
    world_size: Count
    # (axis, size). Ranks count through the axes with the last fastest.
    mesh: tuple[tuple[str, Count], ...]
    placements: dict[str, Placement]
    flat_buffers: tuple[FlatBuffer, ...]
    # Further meshes over the same ranks. A request has none.
    other_meshes: tuple[tuple[tuple[str, Count], ...], ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        return {axis: size for mesh in (self.mesh, *self.other_meshes) for axis, size in mesh}

    def coordinates(self, rank: int) -> dict[str, int]:
        """A rank's place on each mesh axis."""
        places = {}
        for mesh in (self.mesh, *self.other_meshes):
            stride = math.prod(size for _, size in mesh)
            for axis, size in mesh:
                stride //= size
                places[axis] = rank // stride % size
        return places


@dataclass(frozen=True)
class Held:
    """How a rank's state dict holds a tensor: an entry of a request's `source_held` or `target_held`."""

    # None for its logical_tensor_id.
    name: str | None = None
    # How many pieces a rank has, and the dimension along which it joins them. For when there is no layout.
    sections: Count = 1
    dim: Size | None = None


def joining_dim(pieces: Sequence[Part], layout: MeshLayout | None, held: Mapping[str, Held]) -> int | None:
    """Along which a rank joins its pieces of one tensor; None unless they are the tensor's sections."""
    name = pieces[0].logical_tensor_id
    if pieces[0].flat_range:
        return None
    if layout and (placement := layout.placements.get(name)):
        # A layout does not say which of its cut dimensions has the sections, but their boxes do.
        apart = (
            dim for _, dim in placement.cuts if len({p.element_offset[dim : dim + 1] for p in pieces}) > 1
        )
        return next(apart, placement.dim) if len(placement.sections) == len(pieces) else None
    entry = held.get(name, Held())
    return entry.dim if entry.sections == len(pieces) else None
