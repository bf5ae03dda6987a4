"""Applying a layout to tensors: the pieces that each rank holds."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from shardcheck.contract.boxes import Box, Shape, TensorInfo, chunk
from shardcheck.contract.errors import InputError
from shardcheck.contract.layout import ExplicitBox, Layout
from shardcheck.contract.meshes import FlatBuffer, MeshLayout, Placement, resolve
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
    pieces += pieces_of(resolve(layout, tensors), tensors)
    if not layout.deduplicate:
        return pieces
    first: dict[object, Piece] = {}
    return [piece for piece in pieces if first.setdefault(piece.identity, piece) is piece]


def pieces_of(layout: MeshLayout, tensors: Mapping[str, TensorInfo]) -> list[Piece]:
    """What each rank holds of these tensors, replicas included."""
    sizes, pieces = dict(layout.mesh), list[Piece]()
    flat = {name for buffer in layout.flat_buffers for name in buffer.tensors}
    for rank, indices in enumerate(itertools.product(*map(range, sizes.values()))):
        here = dict(zip(sizes, indices, strict=True))
        held = {
            name: list(_cut(sizes, placement, name, tensors[name].shape, rank, here))
            for name, placement in layout.placements.items()
        }
        pieces += (piece for name, cut in held.items() if name not in flat for piece in cut)
        for buffer in layout.flat_buffers:
            members = [piece for name in buffer.tensors for piece in held[name]]
            for group in [members] if buffer.joined else [[member] for member in members]:
                pieces += _flatten(group, buffer, sizes[buffer.over], here[buffer.over])
    return pieces


def _cut(
    sizes: Mapping[str, int],
    placement: Placement,
    name: str,
    shape: Shape,
    rank: int,
    here: Mapping[str, int],
) -> Iterator[Piece]:
    where = f"{placement.origin} does not fit {name!r} {list(shape)}"
    dims = dict(placement.cuts)
    for dim in dims.values():
        if not 0 <= dim < len(shape):
            raise InputError(f"{where}: dims: it has no dimension {dim}")
    if any(here[axis] not in places for axis, places in placement.on.items()):
        return
    before, after = (_per_axis(widths, len(shape), where) for widths in (placement.before, placement.after))
    sections = [Box.whole(shape)]
    if placement.sections:
        along = placement.cuts[0][1] if placement.section_dim is None else placement.section_dim
        sections = _sections(shape, along, placement.sections, where)
    for number, section in enumerate(sections):
        offset, extent, tail = list(section.offset), list(section.extent), list(after)
        for dim in set(dims.values()):
            start, length = offset[dim], extent[dim] + -extent[dim] % placement.pad_to
            for axis in (axis for axis in dims if dims[axis] == dim):
                start, length = chunk(start, length, sizes[axis], here[axis])
            offset[dim] = min(start, section.stop[dim])
            extent[dim] = min(length, section.stop[dim] - offset[dim])
            tail[dim] += length - extent[dim]
        box = Box(tuple(offset), tuple(extent))
        cut_dims = tuple(sorted({dim for axis, dim in dims.items() if sizes[axis] > 1}))
        shard = (number, *(here[axis] for axis in dims))
        yield Piece(name, rank, box, before, tuple(tail), tuple(here.items()), cut_dims, shard)


def _sections(shape: Shape, dim: int, lengths: Shape, where: str) -> list[Box]:
    if sum(lengths) != shape[dim]:
        raise InputError(f"{where}: sections: they add up to {sum(lengths)}, not {shape[dim]}")
    zeros = (0,) * len(shape)
    return [
        Box((*zeros[:dim], stop - length, *zeros[dim + 1 :]), (*shape[:dim], length, *shape[dim + 1 :]))
        for length, stop in zip(lengths, itertools.accumulate(lengths), strict=True)
    ]


def _flatten(members: list[Piece], buffer: FlatBuffer, count: int, index: int) -> list[Piece]:
    """One rank's share of the members laid end to end, padded to a multiple of `align` x `count`."""
    total = sum(member.box.size for member in members)
    start, length = chunk(0, total + -total % (buffer.align * count), count, index)
    ranges, position = [], 0
    for member in members:
        first, last = (min(max(edge - position, 0), member.box.size) for edge in (start, start + length))
        position += member.box.size
        shard = (*member.shard, index)
        ranges.append(
            replace(
                member, flat_range=(first, last), before=(0,), after=(0,), shard=shard, buffer=buffer.name
            )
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
