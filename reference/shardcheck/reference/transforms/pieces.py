"""A value as an ordered list of pieces of sources. Nothing here merges, sorts or simplifies them."""

from collections.abc import Sequence
from typing import NamedTuple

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


class Piece(NamedTuple):
    source: str
    # These three are in the order of the value's axes. `origin` is where it starts in its source.
    origin: Shape
    offset: Shape
    extent: Shape
    # The value's axis i is the source's axis axes[i].
    axes: Shape
    operations: tuple[str, ...]


class Value(NamedTuple):
    shape: Shape
    # None for a weight of which only optimizer state is stored.
    dtype: str | None
    pieces: Sequence[Piece]


def whole(name: str, shape: Shape, dtype: str | None) -> Value:
    zeros = (0,) * len(shape)
    return Value(shape, dtype, (Piece(name, zeros, zeros, shape, tuple(range(len(shape))), ()),))


def concat(values: Sequence[Value], axis: int) -> Value:
    check_piece_count(sum(len(value.pieces) for value in values))
    pieces, start = [], 0
    for value in values:
        for source, origin, offset, extent, axes, operations in value.pieces:
            pieces.append(
                Piece(source, origin, _with(offset, axis, offset[axis] + start), extent, axes, operations)
            )
        start += value.shape[axis]
    dtype = next((value.dtype for value in values if value.dtype), None)
    return Value(_with(values[0].shape, axis, start), dtype, tuple(pieces))


def split(value: Value, axis: int, count: int) -> Sequence[Value]:
    if count == 1:
        return (value,)
    width = value.shape[axis] // count
    parts: list[list[Piece]] = [[] for _ in range(count)]
    made = 0
    for source, origin, offset, extent, axes, operations in value.pieces:
        start, stop = offset[axis], offset[axis] + extent[axis]
        met = range(start // width, (stop - 1) // width + 1) if start < stop else range(0)
        check_piece_count(made := made + len(met))
        for part in met:
            low, high = max(start, part * width), min(stop, (part + 1) * width)
            clipped = _with(offset, axis, low - part * width), _with(extent, axis, high - low)
            parts[part].append(
                Piece(source, _with(origin, axis, origin[axis] + low - start), *clipped, axes, operations)
            )
    shape = _with(value.shape, axis, width)
    return [Value(shape, value.dtype, tuple(pieces)) for pieces in parts]


def permute(value: Value, order: Shape, spelling: str) -> Value:
    pieces = [
        Piece(
            source,
            _take(origin, order),
            _take(offset, order),
            _take(extent, order),
            _take(axes, order),
            _then(operations, spelling),
        )
        for source, origin, offset, extent, axes, operations in value.pieces
    ]
    return Value(_take(value.shape, order), value.dtype, tuple(pieces))


def cast(value: Value, dtype: str) -> Value:
    return Value(
        value.shape,
        dtype,
        tuple(Piece(*piece[:-1], _then(piece.operations, dtype)) for piece in value.pieces),
    )


def clip(value: Value, box: Box) -> list[Entry]:
    entries = []
    for source, origin, offset, extent, axes, operations in value.pieces:
        starts, lengths = [], []
        source_starts, source_lengths = [0] * len(axes), [0] * len(axes)
        for axis, source_axis in enumerate(axes):
            start = max(offset[axis], box.offset[axis])
            length = min(offset[axis] + extent[axis], box.offset[axis] + box.extent[axis]) - start
            if length <= 0:
                break
            starts.append(start)
            lengths.append(length)
            source_starts[source_axis] = origin[axis] + start - offset[axis]
            source_lengths[source_axis] = length
        else:
            source_box = Box(tuple(source_starts), tuple(source_lengths))
            entries.append(Entry(Box(tuple(starts), tuple(lengths)), source, source_box, operations))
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


def _take(sizes: Shape, order: Shape) -> Shape:
    return tuple([sizes[axis] for axis in order])
