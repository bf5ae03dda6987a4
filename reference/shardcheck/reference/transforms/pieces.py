"""A value as an ordered list of pieces of sources. Nothing here merges, sorts or simplifies them."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from shardcheck.contract.boxes import Box, Shape

# In one value, and in one piece. `a, a -> a, axis=0` doubles the first each time.
MAX_PIECES = 2**18
MAX_OPERATIONS = 256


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
    # Each is a dtype name, or a permutation of the axes such as "[1, 0]".
    operations: tuple[str, ...]


# A large model has a million of these two. Neither can be part of a cycle, so the collector may skip them.
class SourcedBox(msgspec.Struct, frozen=True, gc=False):
    source: str
    # These three are in the order of the value's axes. `origin` is where it starts in its source.
    origin: Shape
    offset: Shape
    extent: Shape
    # The value's axis i is the source's axis axes[i].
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
    parts: list[list[SourcedBox]] = [[] for _ in range(count)]
    made = 0
    for piece in value.pieces:
        start, stop = piece.offset[axis], piece.offset[axis] + piece.extent[axis]
        met = range(start // width, (stop - 1) // width + 1) if start < stop else range(0)
        check_piece_count(made := made + len(met))
        for part in met:
            low, high = max(start, part * width), min(stop, (part + 1) * width)
            origin = _with(piece.origin, axis, piece.origin[axis] + low - start)
            offset, extent = (
                _with(piece.offset, axis, low - part * width),
                _with(piece.extent, axis, high - low),
            )
            parts[part].append(SourcedBox(piece.source, origin, offset, extent, piece.axes, piece.operations))
    shape = _with(value.shape, axis, width)
    return [Value(shape, value.dtype, tuple(pieces)) for pieces in parts]


def permute(value: Value, order: Shape, spelling: str) -> Value:
    take = itemgetter(*order) if len(order) > 1 else tuple
    pieces = [
        SourcedBox(
            p.source,
            take(p.origin),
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
        starts, lengths, source_starts, source_lengths = [0] * rank, [0] * rank, [0] * rank, [0] * rank
        for axis, source_axis in enumerate(piece.axes):
            offset, wanted = piece.offset[axis], box.offset[axis]
            start = max(offset, wanted)
            length = min(offset + piece.extent[axis], wanted + box.extent[axis]) - start
            if length <= 0:
                break
            starts[axis], source_starts[source_axis] = start, piece.origin[axis] + start - offset
            lengths[axis] = source_lengths[source_axis] = length
        else:
            source_box = Box(tuple(source_starts), tuple(source_lengths))
            entries.append(
                Entry(Box(tuple(starts), tuple(lengths)), piece.source, source_box, piece.operations)
            )
    return entries


def check_piece_count(count: int) -> None:
    if count > MAX_PIECES:
        raise Clash(f"this makes a tensor of more than {MAX_PIECES} pieces", "limit_exceeded")


def _then(operations: tuple[str, ...], operation: str) -> tuple[str, ...]:
    if len(operations) == MAX_OPERATIONS:
        raise Clash(f"more than {MAX_OPERATIONS} casts and permutations of one tensor", "limit_exceeded")
    return (*operations, operation)


def _with(sizes: Shape, axis: int, size: int) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
