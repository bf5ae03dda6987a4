"""Applying a layout to tensors: the pieces that each rank holds."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from shardcheck.contract import limits
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion
from shardcheck.layouts.layout import ExplicitBox, Layout
from shardcheck.layouts.meshes import FlatBuffer, MeshLayout, Placement
from shardcheck.layouts.resolving import local_names, resolve
from shardcheck.tensors.boxes import Box, Shape, TensorInfo, chunk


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
    # The rank's own name for the tensor, if it has one.
    local: str | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for replicas of one another."""
        return self.tensor, self.box, self.flat_range, self.shard


def place(layout: Layout, tensors: Mapping[str, TensorInfo]) -> list[Piece]:
    """Every rank's pieces. Ranks count through the mesh with its last axis fastest."""
    resolved = resolve(layout, tensors)
    if (count := sum(count_pieces(resolved).values())) > limits.MAX_FRAGMENTS:
        raise InputError(f"{layout.origin}: makes {count} pieces; the limit is {limits.MAX_FRAGMENTS}")
    pieces = [_explicit(layout, index, box, tensors) for index, box in enumerate(layout.box)]
    pieces += pieces_of(resolved, tensors)
    for piece in pieces:
        if any(piece.before + piece.after) and _padding(piece) > limits.MAX_PADDING_ELEMENTS:
            cause = f"{_padding(piece)} elements of padding; the limit is {limits.MAX_PADDING_ELEMENTS}"
            raise InputError(f"{layout.origin}: a piece of {piece.tensor!r} would have {cause}")
    if layout.deduplicate:
        first: dict[object, Piece] = {}
        pieces = [piece for piece in pieces if first.setdefault(piece.identity, piece) is piece]
    return locally_named(pieces, layout, tensors)


def locally_named(pieces: list[Piece], layout: Layout, tensors: Collection[str]) -> list[Piece]:
    if not (names := local_names(layout, tensors)):
        return pieces
    owners: dict[tuple[int, str], str] = {}
    for piece in pieces:
        name = names.get(piece.tensor, piece.tensor)
        if (other := owners.setdefault((piece.rank, name), piece.tensor)) != piece.tensor:
            clash = f"rank {piece.rank} would call both {other!r} and {piece.tensor!r} {name!r}"
            raise InputError(
                f'{layout.origin}: {clash}; a prefix such as "model{{v}}." tells virtual stages apart'
            )
    return [replace(piece, local=names.get(piece.tensor)) for piece in pieces]


def count_pieces(layout: MeshLayout) -> dict[str, int]:
    """Of each tensor on all ranks, without making them. A flat buffer's tensors may have fewer."""
    sizes = layout.sizes
    return {
        name: (len(placement.sections) or 1)
        * layout.world_size
        * math.prod(len(set(places)) for places in placement.on.values())
        // math.prod(sizes[axis] for axis in placement.on)
        for name, placement in layout.placements.items()
    }


def pieces_of(layout: MeshLayout, tensors: Mapping[str, TensorInfo]) -> list[Piece]:
    """What each rank holds of these tensors, replicas included."""
    sizes, places = layout.sizes, list(map(layout.coordinates, range(layout.world_size)))

    @cache
    def holders(*on: tuple[str, Shape]) -> list[int]:
        return [rank for rank, here in enumerate(places) if all(here[axis] in held for axis, held in on)]

    by_rank: list[dict[str, list[Piece]]] = [{} for _ in places]
    for name, placement in layout.placements.items():
        for rank in holders(*placement.on.items()):
            by_rank[rank][name] = list(_cut(sizes, placement, name, tensors[name].shape, rank, places[rank]))
    pieces, flat = list[Piece](), {name for buffer in layout.flat_buffers for name in buffer.tensors}
    for here, held in zip(places, by_rank, strict=True):
        pieces += (piece for name, cut in held.items() if name not in flat for piece in cut)
        for buffer in layout.flat_buffers:
            members = [piece for name in buffer.tensors for piece in held.get(name, ())]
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
    before, after = (_per_axis(widths, len(shape), where) for widths in (placement.before, placement.after))
    sections = [Box.whole(shape)]
    if placement.sections:
        sections = _sections(shape, dims[placement.lead or placement.cuts[0][0]], placement.sections, where)
    cut_dims = tuple(sorted({dim for axis, dim in dims.items() if sizes[axis] > 1}))
    for number, section in enumerate(sections):
        offset, extent, tail = list(section.offset), list(section.extent), list(after)
        shard = {axis: here[axis] for axis in dims}
        for dim in set(dims.values()):
            start, length = offset[dim], extent[dim] + -extent[dim] % placement.pad_to
            for axis in (axis for axis in dims if dims[axis] == dim):
                if axis == placement.lead and (placement.heads or placement.lengths):
                    lengths = _given_lengths(placement, number, length, sizes[axis], where)
                    # With fewer parts than places, neighbours hold the same part.
                    part = shard[axis] = here[axis] * len(lengths) // sizes[axis]
                    start, length = start + sum(lengths[:part]), lengths[part]
                else:
                    start, length = chunk(start, length, sizes[axis], here[axis])
            offset[dim] = min(start, section.stop[dim])
            extent[dim] = min(length, section.stop[dim] - offset[dim])
            tail[dim] += length - extent[dim]
        box = Box(tuple(offset), tuple(extent))
        yield Piece(
            name, rank, box, before, tuple(tail), tuple(here.items()), cut_dims, (number, *shard.values())
        )


def _given_lengths(placement: Placement, section: int, length: int, places: int, where: str) -> Shape:
    """Of the distinct parts of one section. The first places get the heads that are left over."""
    if placement.lengths:
        if (total := sum(placement.lengths[section])) != length:
            raise InputError(f"{where}: lengths: they add up to {total}, not {length}")
        return placement.lengths[section]
    heads = placement.heads[section]
    if length % heads:
        raise InputError(f"{where}: heads: a length of {length} is not {heads} whole heads")
    share, left = divmod(heads, places)
    return tuple((share + (place < left)) * (length // heads) for place in range(min(places, heads)))


def _padding(piece: Piece) -> int:
    """An axis of length 0 counts as 1, so that it cannot hide an absurd one."""
    extent = (_length(piece),) if piece.flat_range else piece.box.extent
    padded = map(sum, zip(piece.before, extent, piece.after, strict=True))
    return math.prod(size or 1 for size in padded) - math.prod(size or 1 for size in extent)


def _sections(shape: Shape, dim: int, lengths: Shape, where: str) -> list[Box]:
    if sum(lengths) != shape[dim]:
        raise InputError(f"{where}: sections: they add up to {sum(lengths)}, not {shape[dim]}")
    zeros = (0,) * len(shape)
    return [
        Box((*zeros[:dim], stop - length, *zeros[dim + 1 :]), (*shape[:dim], length, *shape[dim + 1 :]))
        for length, stop in zip(lengths, itertools.accumulate(lengths), strict=True)
    ]


def flat_share(sizes: Sequence[int], align: int, count: int, index: int) -> tuple[int, list[tuple[int, int]]]:
    """Of tensors laid end to end and padded to a multiple of `align` x `count`: the length of one share,
    and the range of each tensor that lies in it.
    """
    start, length = chunk(0, sum(sizes) + -sum(sizes) % (align * count), count, index)
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return length, [(min(max(start, a), b) - a, min(max(start + length, a), b) - a) for a, b in edges]


def _flatten(members: list[Piece], buffer: FlatBuffer, count: int, index: int) -> list[Piece]:
    """One rank's share of the members."""
    length, kept = flat_share([member.box.size for member in members], buffer.align, count, index)
    ranges = [
        replace(m, flat_range=own, before=(0,), after=(0,), shard=(*m.shard, index), buffer=buffer.name)
        for m, own in zip(members, kept, strict=True)
    ]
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
