"""Tracing through a reshape, which cuts pieces wherever a row ends."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from shardcheck.reference.tracing import Trace
from shardcheck.statements.operands import check_piece_count
from shardcheck.tensors.boxes import Shape


class _Run(NamedTuple):
    """Neighbours along one source axis, as some of the axes of a reshaped value have them."""

    # By the source's axis.
    taken: dict[int, range]
    at: tuple[range, ...]
    axes: tuple[int | None, ...]


def reshaped(pieces: Sequence[Trace], before: Shape, after: Shape) -> list[Trace]:
    """Their ranges have no step."""
    if 0 in before:
        return []
    groups, made = list(_groups(before, after)), list[Trace]()
    for piece in (piece for piece in pieces if all(piece.at)):
        choices = [_runs(piece, before, old, new) for old, new in groups]
        check_piece_count(len(made) + math.prod(map(len, choices)))
        made += [_joined(piece, runs) for runs in product(*choices)]
    return made


def _groups(before: Shape, after: Shape) -> Iterator[tuple[list[int], Shape]]:
    """The shortest runs of old axes and of new extents that hold equally many elements."""
    old = [axis for axis, extent in enumerate(before) if extent > 1]
    new = list(after)
    while new:
        axes, extents = list[int](), [new.pop(0)]
        while (excess := math.prod(extents) - math.prod(before[axis] for axis in axes)) != 0:
            if excess > 0:
                axes.append(old.pop(0))
            else:
                extents.append(new.pop(0))
        yield axes, tuple(extents)


def _runs(piece: Trace, shape: Shape, old: list[int], new: Shape) -> list[_Run]:
    """The piece's part of the `old` axes, cut wherever the last old or the last new axis ends."""
    if not old:
        return [_Run({}, (range(1),), (None,))]
    *outer, last = old
    sources, runs = [piece.axes[axis] for axis in old], list[_Run]()
    check_piece_count(math.prod(len(piece.at[axis]) for axis in outer))
    for steps in product(*(range(len(piece.at[axis])) for axis in outer)):
        start = done = 0
        for axis, distance in zip(old, (*steps, 0), strict=True):
            start = start * shape[axis] + piece.at[axis][distance]
        while done < len(piece.at[last]):
            *row, first = ((start + done) // math.prod(new[n + 1 :]) % new[n] for n in range(len(new)))
            length = min(len(piece.at[last]) - done, new[-1] - first)
            parts = zip(sources, (*(slice(n, n + 1) for n in steps), slice(done, done + length)), strict=True)
            taken = {source: piece.taken[source][part] for source, part in parts if source is not None}
            at = (*(range(n, n + 1) for n in row), range(first, first + length))
            runs.append(_Run(taken, at, (*[None] * len(row), sources[-1])))
            check_piece_count(len(runs))
            done += length
    return runs


def _joined(piece: Trace, runs: Sequence[_Run]) -> Trace:
    taken = dict(enumerate(piece.taken)) | {axis: part for run in runs for axis, part in run.taken.items()}
    at = tuple(each for run in runs for each in run.at)
    axes = tuple(axis for run in runs for axis in run.axes)
    return Trace(piece.origin, tuple(taken.values()), at, axes, piece.operations)
