"""A request's `source_layout` and `target_layout`, typed. The request schema describes each field."""

import glob
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec

from shardcheck.contract.boxes import TensorInfo
from shardcheck.contract.errors import InputError, Unsupported
from shardcheck.contract.fragments import Size
from shardcheck.contract.layout import FlatRule, Layout, ShardRule
from shardcheck.contract.placement import Piece, place

Count = Annotated[int, msgspec.Meta(ge=1)]


@dataclass(frozen=True)
class Placement:
    """How one tensor is laid out. It is replicated over every mesh axis not named here or by its buffer."""

    # (mesh axis, dimension), in the order of cutting.
    cuts: tuple[tuple[str, Size], ...]
    on: dict[str, tuple[Size, ...]] = field(default_factory=dict)
    sections: tuple[Size, ...] = ()
    pad_to: Count = 1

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

    def coordinates(self, rank: int) -> dict[str, int]:
        """A rank's place on each mesh axis."""
        places = itertools.product(*(range(size) for _, size in self.mesh))
        return dict(zip(dict(self.mesh), next(itertools.islice(places, rank, None)), strict=True))


def pieces_of(layout: MeshLayout, tensors: Mapping[str, TensorInfo]) -> list[Piece]:
    """What each rank holds of these tensors by the layout's rules, replicas included."""
    shard = [
        ShardRule(glob.escape(name), dict(p.cuts), tuple(dict(p.cuts)), {**p.on}, p.sections, p.pad_to)
        for name, p in layout.placements.items()
    ]
    flat = [
        FlatRule(tuple(map(glob.escape, b.tensors)), b.over, b.align, b.joined) for b in layout.flat_buffers
    ]
    buffer_of = {name: buffer for buffer in layout.flat_buffers for name in buffer.tensors}
    try:
        in_order = {name: tensors[name] for name in [*buffer_of, *layout.placements]}
        pieces = place(Layout(dict(layout.mesh), tuple(shard), tuple(flat)), in_order)
    except (InputError, KeyError) as error:
        raise Unsupported("the layout does not fit the tensors") from error
    return [replace(p, buffer=buffer_of[p.tensor].name) if p.buffer else p for p in pieces]
