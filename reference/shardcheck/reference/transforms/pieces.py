"""A value as an ordered list of pieces of sources. Nothing here merges, sorts or simplifies them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from shardcheck.statements.plans import RESHAPE
from shardcheck.tensors.boxes import Box, Shape

# In one value, and in one piece. `a, a -> a, axis=0` doubles the first each time.
MAX_PIECES = 2**18
MAX_OPERATIONS = 256

# For an axis of a piece that stacking or reshaping made. Its extent there is 1.
NO_AXIS = -1


class Clash(Exception):
    """A step does not fit its operands. Whoever knows the statement turns this into a `Refusal`."""

    def __init__(self, message: str, code: str = "shape_mismatch", name: str = "") -> None:
        super().__init__(message)
        self.code, self.name = code, name


class Entry(NamedTuple):
    """Read a box of a source, apply the operations from left to right, and write a box of the target."""

    target_box: Box
    source: str
    source_box: Box
    # Each is a dtype name, a permutation of the axes such as "[1, 0]", or "reshape" to the target box.
    operations: tuple[str, ...]


# A large model has a million of these two. Neither can be part of a cycle, so the collector may skip them.
class SourcedBox(msgspec.Struct, frozen=True, gc=False):
    source: str
    # Where it starts in its source.
    origin: Shape
    # Its box in the value.
    offset: Shape
    extent: Shape
    # The value's axis i is the source's axis axes[i]. Along any other source axis its extent is 1.
    axes: Shape
    operations: tuple[str, ...]


class Value(msgspec.Struct, frozen=True, gc=False):
    shape: Shape
    # None for a weight of which only optimizer state is stored.
    dtype: str | None
    pieces: tuple[SourcedBox, ...] = ()


def whole(name: str, shape: Shape, dtype: str | None) -> Value:
    zeros = (0,) * len(shape)
    return Value(shape, dtype, (SourcedBox(name, zeros, zeros, shape, tuple(range(len(shape))), ()),))


def concat(values: Sequence[Value], axis: int) -> Value:
    check_piece_count(sum([len(value.pieces) for value in values]))
    pieces, start, dtype = [], 0, None
    for value in values:
        for piece in value.pieces:
            pieces.append(replace(piece, offset=_with(piece.offset, axis, piece.offset[axis] + start)))
        start += value.shape[axis]
        dtype = dtype or value.dtype
    return Value(_with(values[0].shape, axis, start), dtype, tuple(pieces))


def split(value: Value, axis: int, count: int) -> Sequence[Value]:
    if count == 1:
        return (value,)
    width = value.shape[axis] // count
    shape = _with(value.shape, axis, width)
    edges = range(0, width * count + 1, width) if width else [0] * (count + 1)
    return [Value(shape, value.dtype, tuple(pieces)) for pieces in _between(value, axis, edges)]


def cut(value: Value, axis: int, edges: Sequence[int]) -> Sequence[Value]:
    """The parts between `edges`, which ascend from 0 to the axis's extent."""
    return [
        Value(_with(value.shape, axis, stop - start), value.dtype, tuple(pieces))
        for (start, stop), pieces in zip(pairwise(edges), _between(value, axis, edges), strict=True)
    ]


def _between(value: Value, axis: int, edges: Sequence[int]) -> list[list[SourcedBox]]:
    parts: list[list[SourcedBox]] = [[] for _ in edges[1:]]
    made = 0
    for piece in value.pieces:
        start, stop = piece.offset[axis], piece.offset[axis] + piece.extent[axis]
        met = range(bisect_right(edges, start) - 1, bisect_left(edges, stop)) if start < stop else range(0)
        check_piece_count(made := made + len(met))
        for part in met:
            low, high = max(start, edges[part]), min(stop, edges[part + 1])
            origin, along = piece.origin, piece.axes[axis]
            if low > start:
                origin = _with(origin, along, origin[along] + low - start)
            offset, extent = (
                _with(piece.offset, axis, low - edges[part]),
                _with(piece.extent, axis, high - low),
            )
            parts[part].append(SourcedBox(piece.source, origin, offset, extent, piece.axes, piece.operations))
    return parts


def zeros_beside(value: Value, axis: int, width: int) -> Value:
    return Value(_with(value.shape, axis, width), value.dtype)


def with_axis(value: Value, axis: int) -> Value:
    """With a new axis of extent 1."""

    def put(sizes: Shape, size: int) -> Shape:
        return (*sizes[:axis], size, *sizes[axis:])

    pieces = [
        SourcedBox(
            p.source,
            p.origin,
            put(p.offset, 0),
            put(p.extent, 1),
            put(p.axes, NO_AXIS),
            reshaped(p.operations),
        )
        for p in value.pieces
    ]
    return Value(put(value.shape, 1), value.dtype, tuple(pieces))


def without_axis(value: Value, axis: int) -> Value:
    """Without an axis of extent 1."""

    def drop(sizes: Shape) -> Shape:
        return (*sizes[:axis], *sizes[axis + 1 :])

    pieces = [
        SourcedBox(p.source, p.origin, drop(p.offset), drop(p.extent), drop(p.axes), reshaped(p.operations))
        for p in value.pieces
        if p.extent[axis]
    ]
    return Value(drop(value.shape), value.dtype, tuple(pieces))


def reshaped(operations: tuple[str, ...]) -> tuple[str, ...]:
    return operations if RESHAPE in operations else (*operations, RESHAPE)


def permute(value: Value, order: Shape, spelling: str) -> Value:
    take = itemgetter(*order) if len(order) > 1 else tuple
    pieces = [
        SourcedBox(
            p.source,
            p.origin,
            take(p.offset),
            take(p.extent),
            take(p.axes),
            _then(p.operations, spelling),
        )
        for p in value.pieces
    ]
    return Value(take(value.shape), value.dtype, tuple(pieces))


def cast(value: Value, dtype: str) -> Value:
    pieces = [replace(piece, operations=_then(piece.operations, dtype)) for piece in value.pieces]
    return Value(value.shape, dtype, tuple(pieces))


def clip(value: Value, box: Box) -> list[Entry]:
    entries, rank = [], len(value.shape)
    for piece in value.pieces:
        starts, lengths = [0] * rank, [0] * rank
        source_starts, source_lengths = list(piece.origin), [1] * len(piece.origin)
        for axis, source_axis in enumerate(piece.axes):
            offset, wanted = piece.offset[axis], box.offset[axis]
            start = max(offset, wanted)
            length = min(offset + piece.extent[axis], wanted + box.extent[axis]) - start
            if length <= 0:
                break
            starts[axis], lengths[axis] = start, length
            if source_axis != NO_AXIS:
                source_starts[source_axis] += start - offset
                source_lengths[source_axis] = length
        else:
            operations = piece.operations
            if RESHAPE in operations:
                operations = _ending_in_reshape(operations, piece.axes, len(piece.origin))
            source_box = Box(tuple(source_starts), tuple(source_lengths))
            entries.append(Entry(Box(tuple(starts), tuple(lengths)), piece.source, source_box, operations))
    return entries


@lru_cache(maxsize=256)
def _ending_in_reshape(operations: tuple[str, ...], axes: Shape, rank: int) -> tuple[str, ...]:
    """Permutations of several ranks as one, ahead of a reshape that only adds and drops axes of extent 1."""
    casts = [each for each in operations if each != RESHAPE and "[" not in each]
    used = [axis for axis in axes if axis != NO_AXIS]
    order = used + [axis for axis in range(rank) if axis not in used]
    return (*casts, *[str(order)] * (used != sorted(used)), RESHAPE)


def check_piece_count(count: int) -> None:
    if count > MAX_PIECES:
        raise Clash(f"this makes a tensor of more than {MAX_PIECES} pieces", "limit_exceeded")


def _then(operations: tuple[str, ...], operation: str) -> tuple[str, ...]:
    if len(operations) == MAX_OPERATIONS:
        raise Clash(f"more than {MAX_OPERATIONS} casts and permutations of one tensor", "limit_exceeded")
    return (*operations, operation)


def _with(sizes: Shape, axis: int, size: int) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
