"""A value as an ordered list of pieces of sources: how a step's view makes one, and a plan reads one."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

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
        self._indexes: dict[tuple[int, int], _AxisIndex] = {}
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
        if not isinstance(view, Operand):
            return self.trace(view)
        pieces = self._operands[view.index].pieces
        if len(pieces) <= _FEW or 0 in view.shape:
            return pieces
        if not (index := self._indexes.get((view.index, axis))):
            index = self._indexes[view.index, axis] = _AxisIndex(pieces, axis)
        numbers = index.meeting(kept)
        self._met += len(numbers)
        check_piece_count(self._met)
        return [pieces[number] for number in numbers]


class _AxisIndex:
    """Finds the pieces that meet a range of one axis."""

    def __init__(self, pieces: Sequence[Trace], axis: int) -> None:
        # By a bound on their length, which says how far ahead of a range they may start.
        spans = defaultdict[int, list[tuple[int, int, int]]](list)
        for number, piece in enumerate(pieces):
            if all(piece.at):
                at = piece.at[axis]
                spans[2 ** len(at).bit_length() - 1].append((at.start, at.stop, number))
        self._spans = [(longest, sorted(alike)) for longest, alike in spans.items()]

    def meeting(self, kept: range) -> list[int]:
        """Their numbers, in order."""
        start, numbers = kept.start, list[int]()
        for longest, spans in self._spans if kept else ():
            first, end = bisect_left(spans, (start - longest + 1,)), bisect_left(spans, (kept.stop,))
            numbers += [number for _, stop, number in spans[first:end] if stop > start]
        return sorted(numbers)


def _then(piece: Trace, operation: str) -> Trace:
    if operation == RESHAPE and RESHAPE in piece.operations:
        return piece
    if operation != RESHAPE and len(piece.operations) >= MAX_OPERATIONS:
        raise Clash(f"more than {MAX_OPERATIONS} casts and permutations of one tensor", "limit_exceeded")
    return Trace(piece.origin, piece.taken, piece.at, piece.axes, (*piece.operations, operation))


def clip(value: Value, box: Box) -> Iterator[tuple[Trace, Box, Box]]:
    """Each piece that meets the box, with that part's place in the value and in its source."""
    offset, extent = tuple(box.offset), tuple(box.extent)
    # Very many pieces would only push each other out of the cache.
    clipped = _clipped if len(value.pieces) < _CACHED else _clipped.__wrapped__
    for piece in value.pieces:
        if boxes := clipped(piece.taken, piece.at, piece.axes, offset, extent):
            yield piece, boxes[0], boxes[1]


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
    for axis, source in enumerate(axes):
        places, start = at[axis], offset[axis]
        stop = start + extent[axis]
        # Calls of `max` and `min` are slow.
        start = places.start if places.start > start else start
        stop = places.stop if places.stop < stop else stop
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
