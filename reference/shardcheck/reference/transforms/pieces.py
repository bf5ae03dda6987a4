"""A value as an ordered list of pieces of sources: how a step's view makes one, and a plan reads one."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from shardcheck.reference.box_index import BoxIndex
from shardcheck.reference.tracing import Trace, Tracer, all_of
from shardcheck.reference.transforms.reshaping import reshaped
from shardcheck.statements.operands import Clash, Operand, check_piece_count
from shardcheck.statements.plans import RESHAPE
from shardcheck.tensors import views
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.views import View

# In one piece.
MAX_OPERATIONS = 256
# Looking at this many pieces for each cut is quicker than an index of them.
_FEW = 16
_CACHED = 4096


class Entry(NamedTuple):
    """Read a box of a source, apply the operations from left to right, and write a box of the target."""

    target_box: Box
    source: str
    source_box: Box
    # Each is a dtype name, a permutation of the axes such as "[1, 0]", or "reshape" to the target box.
    operations: tuple[str, ...]


class Value(msgspec.Struct, frozen=True, gc=False):
    shape: Shape
    # None for a weight of which only optimizer state is stored.
    dtype: str | None
    pieces: tuple[Trace, ...] = ()


def whole(name: str, shape: Shape, dtype: str | None) -> Value:
    return Value(shape, dtype, (all_of(views.Whole(shape, dtype or "", name)),))


def source_of(piece: Trace) -> str:
    assert isinstance(piece.origin, views.Whole)
    return piece.origin.name


class StepTracer(Tracer):
    """Traces the views of one step's outputs through its operands, and so to the sources."""

    def __init__(self, operands: Sequence[Value]) -> None:
        self._operands, self._met = operands, 0
        self._indexes: dict[int, BoxIndex[int]] = {}
        self._dtype = operands[0].dtype or next((each.dtype for each in operands if each.dtype), None)
        if len(operands) > 1:
            check_piece_count(sum([len(each.pieces) for each in operands]))

    def value(self, view: View, spelling: str = "") -> Value:
        """`spelling` is that of a permutation, where a statement has its own."""
        pieces, dtype, operation = self.trace(view), self._dtype, ""
        if isinstance(view, views.Permute):
            operation = spelling or str(list(view.order))
        elif isinstance(view, views.Cast):
            operation = dtype = view.dtype
        elif isinstance(view, (views.Stack, views.Pick, views.Reshape)):
            operation = RESHAPE
        if operation:
            pieces = [_then(piece, operation) for piece in pieces]
        check_piece_count(len(pieces))
        return Value(view.shape, dtype, tuple(pieces))

    def ending_at(self, view: views.Whole | views.Reshape) -> Sequence[Trace]:
        if isinstance(view, Operand):
            return self._operands[view.index].pieces
        assert isinstance(view, views.Reshape)
        return reshaped(self.trace(view.of), view.of.shape, view.shape)

    def near(self, view: View, axis: int, kept: range) -> Sequence[Trace]:
        pieces = self.trace(view)
        if len(pieces) <= _FEW or not isinstance(view, Operand) or 0 in view.shape:
            return pieces
        if view.index not in self._indexes:
            boxes = [(_box(piece.at), number) for number, piece in enumerate(pieces) if all(piece.at)]
            self._indexes[view.index] = BoxIndex(boxes)
        query = _box(tuple(kept if n == axis else range(size) for n, size in enumerate(view.shape)))
        numbers = sorted(number for _, number in self._indexes[view.index].meeting(query))
        self._met += len(numbers)
        check_piece_count(self._met)
        return [pieces[number] for number in numbers]


def _then(piece: Trace, operation: str) -> Trace:
    if operation == RESHAPE and RESHAPE in piece.operations:
        return piece
    if operation != RESHAPE and len(piece.operations) >= MAX_OPERATIONS:
        raise Clash(f"more than {MAX_OPERATIONS} casts and permutations of one tensor", "limit_exceeded")
    return Trace(piece.origin, piece.taken, piece.at, piece.axes, (*piece.operations, operation))


def _box(ranges: tuple[range, ...]) -> Box:
    return Box(tuple([each.start for each in ranges]), tuple(map(len, ranges)))


def clip(value: Value, box: Box) -> list[tuple[Trace, Box, Box]]:
    """Each piece that meets the box, with that part's place in the value and in its source."""
    wanted = tuple(box.offset), tuple(box.extent)
    # Very many pieces would only push each other out of the cache.
    clipped = _clipped if len(value.pieces) < _CACHED else _clipped.__wrapped__
    return [(p, *boxes) for p in value.pieces if (boxes := clipped(p.taken, p.at, p.axes, *wanted))]


def entry_of(piece: Trace, written: Box, read: Box) -> Entry:
    operations = piece.operations
    if RESHAPE in operations:
        operations = _ending_in_reshape(operations, piece.axes, len(piece.taken))
    return Entry(written, source_of(piece), read, operations)


# Layers and experts are alike, so their entries share boxes.
@lru_cache(maxsize=_CACHED)
def _clipped(
    taken: tuple[range, ...],
    at: tuple[range, ...],
    axes: tuple[int | None, ...],
    offset: Shape,
    extent: Shape,
) -> tuple[Box, Box] | None:
    """A piece's part of a box, in the value and in its source."""
    starts, lengths = [], []
    source_starts, source_lengths = [each.start for each in taken], [1] * len(taken)
    for places, source, first, length in zip(at, axes, offset, extent, strict=True):
        start, stop = max(places.start, first), min(places.stop, first + length)
        if start >= stop:
            return None
        starts.append(start)
        lengths.append(stop - start)
        if source is not None:
            source_starts[source] += start - places.start
            source_lengths[source] = stop - start
    return Box(tuple(starts), tuple(lengths)), Box(tuple(source_starts), tuple(source_lengths))


@lru_cache(maxsize=256)
def _ending_in_reshape(
    operations: tuple[str, ...], axes: tuple[int | None, ...], rank: int
) -> tuple[str, ...]:
    """Permutations of several ranks as one, ahead of a reshape that only adds and drops axes of extent 1."""
    casts = [each for each in operations if each != RESHAPE and "[" not in each]
    used = [axis for axis in axes if axis is not None]
    order = used + [axis for axis in range(rank) if axis not in used]
    return (*casts, *[str(order)] * (used != sorted(used)), RESHAPE)
