"""Applying a layout to tensors: the pieces that each rank holds."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from shardcheck.contract.boxes import Box, Shape, TensorInfo
from shardcheck.contract.errors import InputError
from shardcheck.contract.layout import ExplicitBox, FlatRule, Layout, ShardRule
from shardcheck.contract.text import suggestion


@dataclass(frozen=True, slots=True)
class Piece:
    tensor: str
    rank: int
    box: Box
    before: Shape
    after: Shape
    coordinates: tuple[tuple[str, int], ...] = ()
    cut_dims: Shape = ()
    # Which shard this is. Two empty shards may have one box without being replicas.
    shard: Shape = ()
    flat_range: tuple[int, int] | None = None
    # A rank's pieces with one buffer name lie in one flat payload, in their order.
    buffer: str | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for replicas of one another."""
        return self.tensor, self.box, self.flat_range, self.shard


def place(layout: Layout, tensors: Mapping[str, TensorInfo]) -> list[Piece]:
    """Every rank's pieces. Ranks count through the mesh with its last axis fastest."""
    pieces = [_explicit(layout, index, box, tensors) for index, box in enumerate(layout.box)]
    rules = {name: layout.shard_rule(name) for name in _ruled(layout, tensors)}
    flat_rules = {name: _flat_rule(layout, name, rule) for name, rule in rules.items()}
    for rank, indices in enumerate(itertools.product(*map(range, layout.mesh.values()))):
        here = dict(zip(layout.mesh, indices, strict=True))
        buffers: dict[tuple[FlatRule, str], list[Piece]] = defaultdict(list)
        for name, rule in rules.items():
            cut = _cut(layout, rule, name, tensors[name].shape, rank, here)
            if flat := flat_rules[name]:
                buffers[flat, tensors[name].dtype].extend(cut)
            else:
                pieces.extend(cut)
        for (flat, dtype), members in buffers.items():
            name = _buffer_name(layout, flat, dtype)
            for group in [members] if flat.joined else [[member] for member in members]:
                pieces.extend(_flatten(group, flat, name, layout.mesh[flat.over], here[flat.over]))
    if not layout.deduplicate:
        return pieces
    first: dict[object, Piece] = {}
    return [piece for piece in pieces if first.setdefault(piece.identity, piece) is piece]


def describe_layout(layout: Layout, tensors: Mapping[str, TensorInfo]) -> dict[str, Any] | None:
    """A request's `source_layout` or `target_layout`; None where rules did not make every box."""
    if layout.box:
        return None
    placements: dict[str, Any] = {}
    buffers: dict[str, Any] = {}
    for name in _ruled(layout, tensors):
        rule = layout.shard_rule(name)
        rank = len(tensors[name].shape)
        details = {
            "on": {axis: list(_places(places)) for axis, places in rule.on.items()},
            "sections": list(rule.sections),
            "pad_to": rule.pad_to if rule.pad_to > 1 else None,
        }
        placements[name] = {
            "cuts": [[axis, rule.dims[axis] % rank] for axis in _cutting_order(layout, rule)],
            **{key: value for key, value in details.items() if value},
        }
        if flat := layout.flat_rule(name):
            key = _buffer_name(layout, flat, tensors[name].dtype)
            facts = {"name": key, "over": flat.over, "align": flat.align, "joined": flat.joined}
            buffers.setdefault(key, {**facts, "tensors": []})["tensors"].append(name)
    return {
        "world_size": layout.world_size,
        "mesh": [[axis, size] for axis, size in layout.mesh.items()],
        "placements": placements,
        "flat_buffers": list(buffers.values()),
    }


def _ruled(layout: Layout, tensors: Mapping[str, TensorInfo]) -> list[str]:
    boxed = {box.tensor for box in layout.box}
    return [name for name in tensors if name not in boxed and any(fnmatchcase(name, p) for p in layout.only)]


def _flat_rule(layout: Layout, name: str, rule: ShardRule) -> FlatRule | None:
    flat = layout.flat_rule(name)
    if flat and flat.over in rule.dims and layout.mesh[flat.over] > 1:
        cause = (
            f"{flat.over!r} already cuts {name!r} in dims, so each rank would keep only a part of its piece"
        )
        raise InputError(f"{layout.origin}: flat[{layout.flat.index(flat)}].over: {cause}")
    return flat


def _buffer_name(layout: Layout, rule: FlatRule, dtype: str) -> str:
    return f"{layout.flat_names[layout.flat.index(rule)]}.{dtype}"


def _cutting_order(layout: Layout, rule: ShardRule) -> tuple[str, ...]:
    return rule.order or tuple(axis for axis in layout.mesh if axis in rule.dims)


def _places(places: int | Shape) -> Shape:
    return (places,) if isinstance(places, int) else places


def _chunk(start: int, length: int, count: int, index: int) -> tuple[int, int]:
    """The start and length of one part, as `torch.chunk` cuts."""
    step = -(-length // count)
    first = min(index * step, length)
    return start + first, min(step, length - first)


def _cut(
    layout: Layout, rule: ShardRule, name: str, shape: Shape, rank: int, here: Mapping[str, int]
) -> Iterator[Piece]:
    where = f"{layout.origin}: the rule {rule.match!r} does not fit {name!r} {list(shape)}"
    for dim in rule.dims.values():
        if not -len(shape) <= dim < len(shape):
            raise InputError(f"{where}: dims: it has no dimension {dim}")
    if any(here[axis] not in _places(places) for axis, places in rule.on.items()):
        return
    dims = {axis: dim % len(shape) for axis, dim in rule.dims.items()}
    before, after = (_per_axis(widths, len(shape), where) for widths in (rule.before, rule.after))
    sections = [Box.whole(shape)]
    if rule.sections:
        sections = _sections(shape, next(iter(dims.values())), rule.sections, where)
    order = _cutting_order(layout, rule)
    for number, section in enumerate(sections):
        offset, extent, tail = list(section.offset), list(section.extent), list(after)
        for dim in set(dims.values()):
            start, length = offset[dim], extent[dim] + -extent[dim] % rule.pad_to
            for axis in (axis for axis in order if dims[axis] == dim):
                start, length = _chunk(start, length, layout.mesh[axis], here[axis])
            offset[dim] = min(start, section.stop[dim])
            extent[dim] = min(length, section.stop[dim] - offset[dim])
            tail[dim] += length - extent[dim]
        box = Box(tuple(offset), tuple(extent))
        cut_dims = tuple(sorted({dim for axis, dim in dims.items() if layout.mesh[axis] > 1}))
        shard = (number, *(here[axis] for axis in order))
        yield Piece(name, rank, box, before, tuple(tail), tuple(here.items()), cut_dims, shard)


def _sections(shape: Shape, dim: int, lengths: Shape, where: str) -> list[Box]:
    if sum(lengths) != shape[dim]:
        raise InputError(f"{where}: sections: they add up to {sum(lengths)}, not {shape[dim]}")
    zeros = (0,) * len(shape)
    return [
        Box((*zeros[:dim], stop - length, *zeros[dim + 1 :]), (*shape[:dim], length, *shape[dim + 1 :]))
        for length, stop in zip(lengths, itertools.accumulate(lengths), strict=True)
    ]


def _flatten(members: list[Piece], rule: FlatRule, buffer: str, count: int, index: int) -> list[Piece]:
    """One rank's share of the members laid end to end, padded to a multiple of `align` x `count`."""
    total = sum(member.box.size for member in members)
    start, length = _chunk(0, total + -total % (rule.align * count), count, index)
    ranges, position = [], 0
    for member in members:
        first, last = (min(max(edge - position, 0), member.box.size) for edge in (start, start + length))
        position += member.box.size
        shard = (*member.shard, index)
        ranges.append(
            replace(member, flat_range=(first, last), before=(0,), after=(0,), shard=shard, buffer=buffer)
        )
    # An empty tensor must be held by someone, and a rank with only padding still has a piece.
    held = [piece for piece in ranges if _length(piece) or not piece.box.size] or ranges[-1:]
    tail = length - sum(map(_length, held))
    return [*held[:-1], *(replace(last, after=(tail,)) for last in held[-1:])]


def _length(piece: Piece) -> int:
    return piece.flat_range[1] - piece.flat_range[0] if piece.flat_range else piece.box.size


def _per_axis(values: Shape | None, axes: int, where: str) -> Shape:
    if values is not None and len(values) != axes:
        raise InputError(f"{where}: {list(values)} must have length {axes}")
    return values or (0,) * axes


def _explicit(layout: Layout, index: int, box: ExplicitBox, tensors: Mapping[str, TensorInfo]) -> Piece:
    where = f"{layout.origin}: box[{index}]"
    if box.tensor not in tensors:
        raise InputError(f"{where}.tensor: there is no {box.tensor!r}{suggestion(box.tensor, tensors)}")
    shape = tensors[box.tensor].shape
    offset = _per_axis(box.offset, len(shape), f"{where}.offset")
    rest = tuple(size - start for size, start in zip(shape, offset, strict=True))
    placed = Box(offset, rest if box.extent is None else _per_axis(box.extent, len(shape), f"{where}.extent"))
    if any(not start <= stop <= size for start, stop, size in zip(offset, placed.stop, shape, strict=True)):
        raise InputError(f"{where}: {placed} leaves {box.tensor!r}, whose shape is {list(shape)}")
    if box.flat_range and not box.flat_range[0] <= box.flat_range[1] <= placed.size:
        raise InputError(f"{where}.flat_range: must lie within the box's {placed.size} elements")
    axes = 1 if box.flat_range else len(shape)
    return Piece(
        box.tensor,
        box.rank,
        placed,
        _per_axis(box.before, axes, f"{where}.before"),
        _per_axis(box.after, axes, f"{where}.after"),
        cut_dims=tuple(dim for dim, size in enumerate(shape) if placed.extent[dim] != size),
        flat_range=box.flat_range,
    )
