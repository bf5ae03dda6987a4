"""Many moves at even distances, as one with a further axis. Interleaving columns makes a move for each."""

from collections.abc import Iterator, Sequence

from shardcheck.checkpoints.tensors.outputs import Move
from shardcheck.checkpoints.tensors.windows import span
from shardcheck.layouts.grouping import grouped
from shardcheck.reference.geometry import Window

# Fewer cost less than looking for a pattern.
_MANY = 64


def coalesced(moves: Sequence[Move]) -> Sequence[Move]:
    """The same copying. A target is no longer a box, but its elements still lie in C order."""
    if len(moves) < _MANY or len({id(move.payload) for move in moves}) == len(moves):
        return moves
    merged: list[Move] = []
    for alike in grouped(moves, lambda move: (move.payload, move.casts, move.source[1:], move.target[1:])):
        by_target = sorted(alike, key=lambda move: move.target.start)
        by_source = sorted(alike, key=lambda move: move.source.start)
        fewest = min(list(_merged(by_target)), list(_merged(by_source)), key=len)
        merged += fewest
    return merged


def _merged(moves: Sequence[Move]) -> Iterator[Move]:
    first = 0
    while first < len(moves):
        last = first + 1
        while last < len(moves) and _gap(moves[last - 1], moves[last]) == _gap(*moves[first : first + 2]):
            last += 1
        one = (
            _repeated(moves[first], last - first, *_gap(*moves[first : first + 2]))
            if last - first > 2
            else None
        )
        # The last of a run that is no use may begin one that is.
        stop = last if one else max(last - 1, first + 1)
        yield from [one] if one else moves[first:stop]
        first = stop


def _gap(move: Move, following: Move) -> tuple[int, int]:
    return following.source.start - move.source.start, following.target.start - move.target.start


def _repeated(move: Move, count: int, source_gap: int, target_gap: int) -> Move | None:
    if source_gap <= 0 or target_gap <= 0:
        return None
    axes = [
        axis
        for axis in zip(move.target.strides, move.source.strides, move.target.extent, strict=True)
        if axis[2] > 1
    ]
    target, source, extent = zip(*sorted([*axes, (target_gap, source_gap, count)], reverse=True), strict=True)
    if any(span(Window(0, extent[n + 1 :], target[n + 1 :])) > stride for n, stride in enumerate(target)):
        return None
    return move._replace(
        source=Window(move.source.start, extent, source), target=Window(move.target.start, extent, target)
    )
