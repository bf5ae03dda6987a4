"""A layout with its rules resolved: how each tensor lies on a mesh.

A request's `source_layout` and `target_layout` are these, and the request schema describes each field.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Any

import msgspec

from shardcheck.contract.boxes import Shape, TensorInfo
from shardcheck.contract.errors import InputError
from shardcheck.contract.fragments import Size
from shardcheck.contract.layout import Layout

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
    section_dim: int | None = None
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

    def coordinates(self, rank: int) -> dict[str, int]:
        """A rank's place on each mesh axis."""
        places = itertools.product(*(range(size) for _, size in self.mesh))
        return dict(zip(dict(self.mesh), next(itertools.islice(places, rank, None)), strict=True))


def resolve(layout: Layout, tensors: Mapping[str, TensorInfo]) -> MeshLayout:
    """What the rules say of these tensors, but for those that have explicit boxes."""
    boxed = {box.tensor for box in layout.box}
    ruled = [name for name in tensors if name not in boxed and any(fnmatchcase(name, p) for p in layout.only)]
    placements = {name: _placement(layout, name, len(tensors[name].shape)) for name in ruled}
    members: dict[tuple[int, str], list[str]] = defaultdict(list)
    for name, placement in placements.items():
        if flat := layout.flat_rule(name):
            index = layout.flat.index(flat)
            if flat.over in dict(placement.cuts) and layout.mesh[flat.over] > 1:
                cause = f"already cuts {name!r} in dims, so each rank would keep only a part of its piece"
                raise InputError(f"{layout.origin}: flat[{index}].over: {flat.over!r} {cause}")
            members[index, tensors[name].dtype].append(name)
    buffers = (
        FlatBuffer(f"{layout.flat_names[index]}.{dtype}", flat.over, flat.align, flat.joined, tuple(names))
        for (index, dtype), names in members.items()
        for flat in [layout.flat[index]]
    )
    return MeshLayout(layout.world_size, tuple(layout.mesh.items()), placements, tuple(buffers))


def describe_layout(layout: Layout, tensors: Mapping[str, TensorInfo]) -> dict[str, Any] | None:
    """A request's `source_layout` or `target_layout`; None where rules did not make every box."""
    if layout.box:
        return None
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(resolve(layout, tensors)))
    unsaid: dict[str, Any] = {"cuts": None, "on": {}, "sections": [], "pad_to": 1}
    for name, placement in document["placements"].items():
        document["placements"][name] = {
            key: placement[key] for key in unsaid if placement[key] != unsaid[key]
        }
    return document


def _placement(layout: Layout, name: str, ndim: int) -> Placement:
    rule = layout.shard_rule(name)
    dims = {axis: dim + ndim if -ndim <= dim < 0 else dim for axis, dim in rule.dims.items()}
    return Placement(
        tuple((axis, dims[axis]) for axis in rule.order or layout.mesh if axis in dims),
        {axis: (places,) if isinstance(places, int) else places for axis, places in rule.on.items()},
        rule.sections,
        rule.pad_to,
        rule.before,
        rule.after,
        next(iter(dims.values()), None),
        f"{layout.origin}: the rule {rule.match!r}",
    )
