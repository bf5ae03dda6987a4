"""Tracing a view to the pieces of whole tensors that it is made of. No value is touched."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeVar

from shardcheck.tensors import views
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.views import View

T = TypeVar("T")


class Trace(NamedTuple):
    """The elements `taken` of `origin` lie `at` these places of the view. Ranges may have a step."""

    # A tensor of the model, or a reshape, which no box can be followed through.
    origin: views.Whole | views.Reshape
    taken: tuple[range, ...]
    at: tuple[range, ...]
    # For each axis of the view, the origin's axis that runs along it, or None if it was stacked on.
    axes: tuple[int | None, ...]

    @property
    def order(self) -> tuple[int, ...]:
        """The permutation that brings the origin's axes into the view's order. Picked axes come last."""
        kept = [axis for axis in self.axes if axis is not None]
        return (*kept, *(axis for axis in range(len(self.taken)) if axis not in kept))


def trace(view: View) -> Iterator[Trace]:
    """Padding is what no trace covers."""
    match view:
        case views.Whole() | views.Reshape():
            yield Trace(view, *_everything(view.shape))
        case views.Cast():
            yield from trace(view.of)
        case views.Cut():
            yield from filter(None, (_narrowed(one, view.axis, view.kept) for one in trace(view.of)))
        case views.Pick(axis=axis, index=index):
            for one in filter(
                None, (_narrowed(one, axis, range(index, index + 1)) for one in trace(view.of))
            ):
                yield one._replace(at=_without(one.at, axis), axes=_without(one.axes, axis))
        case views.Permute(order=order):
            for one in trace(view.of):
                yield one._replace(at=tuple(one.at[a] for a in order), axes=tuple(one.axes[a] for a in order))
        case views.Stack(axis=axis):
            for index, part in enumerate(view.parts):
                for one in trace(part):
                    at = (*one.at[:axis], range(index, index + 1), *one.at[axis:])
                    yield Trace(one.origin, one.taken, at, (*one.axes[:axis], None, *one.axes[axis:]))
        case views.Interleave(axis=axis):
            for index, part in enumerate(view.parts):
                places = range(index, view.shape[axis], len(view.parts))
                yield from (_moved(one, axis, places) for one in trace(part))
        case views.Concat(axis=axis):
            start = 0
            for part in view.parts:
                places = range(start, start := start + part.shape[axis])
                yield from (_moved(one, axis, places) for one in trace(part))


def as_slices(ranges: tuple[range, ...]) -> tuple[slice, ...]:
    return tuple(slice(one.start, one.stop, one.step) for one in ranges)


# A model of many experts has few distinct shapes.
@lru_cache(maxsize=4096)
def _everything(shape: Shape) -> tuple[tuple[range, ...], tuple[range, ...], tuple[int, ...]]:
    ranges = tuple(map(range, shape))
    return ranges, ranges, tuple(range(len(shape)))


def _moved(one: Trace, axis: int, places: range) -> Trace:
    """Position i along the axis becomes `places[i]`."""
    at = one.at[axis]
    return Trace(one.origin, one.taken, _with(one.at, axis, places[at.start : at.stop : at.step]), one.axes)


def _narrowed(one: Trace, axis: int, kept: range) -> Trace | None:
    """What is left when only `kept` remains of the axis, and is numbered afresh."""
    at = one.at[axis]
    common = _common(at, kept)
    if not common:
        return None
    if (source := one.axes[axis]) is not None:
        among = _positions(common, at)
        taken = one.taken[source][among.start : among.stop : among.step]
        one = one._replace(taken=_with(one.taken, source, taken))
    return one._replace(at=_with(one.at, axis, _positions(common, kept)))


def _common(a: range, b: range) -> range:
    step, low = math.lcm(a.step, b.step), max(a.start, b.start)
    first = next((n for n in range(low, low + step) if n in a and n in b), None)
    return range(0) if first is None else range(first, min(a[-1], b[-1]) + 1, step)


def _positions(some: range, among: range) -> range:
    return range(among.index(some[0]), among.index(some[-1]) + 1, some.step // among.step)


def _with(ranges: tuple[range, ...], axis: int, new: range) -> tuple[range, ...]:
    return (*ranges[:axis], new, *ranges[axis + 1 :])


def _without(items: tuple[T, ...], axis: int) -> tuple[T, ...]:
    return (*items[:axis], *items[axis + 1 :])
