"""Tracing a view to the pieces of whole tensors that it is made of. No value is touched.

Forms and statements share this tracer. It never merges, sorts or simplifies pieces.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import TypeVar

import msgspec

from shardcheck.tensors import views
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.views import View

T = TypeVar("T")


# A large model has a million. None can be part of a cycle, so the collector may skip them.
class Trace(msgspec.Struct, frozen=True, gc=False):
    """The elements `taken` of `origin` lie `at` these places of the view. Ranges may have a step."""

    # A tensor of the model, or a reshape, which no box can be followed through.
    origin: views.Whole | views.Reshape
    taken: tuple[range, ...]
    at: tuple[range, ...]
    # For each axis of the view, the origin's axis that runs along it, or None if it was stacked on.
    axes: tuple[int | None, ...]
    # What statements did to it on the way, as a plan spells that.
    operations: tuple[str, ...] = ()

    @property
    def order(self) -> tuple[int, ...]:
        """The permutation that brings the origin's axes into the view's order. Picked axes come last."""
        kept = [axis for axis in self.axes if axis is not None]
        return (*kept, *(axis for axis in range(len(self.taken)) if axis not in kept))

    def placed(self, at: tuple[range, ...], axes: tuple[int | None, ...]) -> "Trace":
        return Trace(self.origin, self.taken, at, axes, self.operations)


class Tracer:
    def trace(self, view: View) -> Sequence[Trace]:
        """Padding is what no trace covers."""
        if isinstance(view, (views.Whole, views.Reshape)):
            return self.ending_at(view)
        match view:
            case views.Cut():
                return self._kept(view.of, view.axis, view.kept)
            case views.Permute(order=order):
                take = itemgetter(*order) if len(order) > 1 else tuple
                return [one.placed(take(one.at), take(one.axes)) for one in self.trace(view.of)]
            case views.Concat(axis=axis):
                start, found = 0, list[Trace]()
                for part in view.parts:
                    # Interleaving joins very many cuts, so each is narrowed and moved at once.
                    if isinstance(part, views.Cut) and part.axis == axis:
                        found += self._kept(part.of, axis, part.kept, start)
                    else:
                        places = range(start, start + part.shape[axis])
                        found += [_moved(one, axis, places) for one in self.trace(part)]
                    start += part.shape[axis]
                return found
            case views.Interleave(axis=axis, parts=parts):
                return [
                    _moved(one, axis, range(index, view.shape[axis], len(parts)))
                    for index, part in enumerate(parts)
                    for one in self.trace(part)
                ]
            case views.Stack(axis=axis):
                return [
                    one.placed(_put(one.at, axis, range(index, index + 1)), _put(one.axes, axis, None))
                    for index, part in enumerate(view.parts)
                    for one in self.trace(part)
                ]
            case views.Pick(axis=axis, index=index):
                kept = self._kept(view.of, axis, range(index, index + 1))
                return [one.placed(_without(one.at, axis), _without(one.axes, axis)) for one in kept]
            case views.Cast() | views.Apply():
                return self.trace(view.of)
        return ()

    def ending_at(self, view: views.Whole | views.Reshape) -> Sequence[Trace]:
        return (all_of(view),)

    def near(self, view: View, axis: int, kept: range) -> Sequence[Trace]:
        """At least those of its traces that meet `kept`, in their order."""
        return self.trace(view)

    def _kept(self, view: View, axis: int, kept: range, start: int = 0) -> list[Trace]:
        return [left for one in self.near(view, axis, kept) if (left := narrowed(one, axis, kept, start))]


trace = Tracer().trace


def all_of(origin: views.Whole | views.Reshape) -> Trace:
    return Trace(origin, *_everything(origin.shape))


def as_slices(ranges: tuple[range, ...]) -> tuple[slice, ...]:
    return tuple([slice(one.start, one.stop, one.step) for one in ranges])


# A model of many experts has few distinct shapes.
@lru_cache(maxsize=4096)
def _everything(shape: Shape) -> tuple[tuple[range, ...], tuple[range, ...], tuple[int, ...]]:
    ranges = tuple(map(range, shape))
    return ranges, ranges, tuple(range(len(shape)))


def _moved(one: Trace, axis: int, places: range) -> Trace:
    """Position i along the axis becomes `places[i]`."""
    at = one.at[axis]
    return one.placed(_with(one.at, axis, places[at.start : at.stop : at.step]), one.axes)


def narrowed(one: Trace, axis: int, kept: range, start: int = 0) -> Trace | None:
    """What is left when only `kept` remains of the axis, and is numbered afresh from `start`."""
    at, taken = one.at[axis], one.taken
    if at.step == kept.step == 1:
        low = at.start if at.start > kept.start else kept.start
        high = at.stop if at.stop < kept.stop else kept.stop
        if low >= high:
            return None
        among, shift = slice(low - at.start, high - at.start), start - kept.start
        places = range(low + shift, high + shift)
    elif common := _common(at, kept):
        among, places = _positions(common, at), range(start, start + len(kept))[_positions(common, kept)]
    else:
        return None
    if (source := one.axes[axis]) is not None:
        taken = _with(taken, source, taken[source][among])
    return Trace(one.origin, taken, _with(one.at, axis, places), one.axes, one.operations)


def _common(a: range, b: range) -> range:
    step, low = math.lcm(a.step, b.step), max(a.start, b.start)
    first = next((n for n in range(low, low + step) if n in a and n in b), None)
    return range(0) if first is None else range(first, min(a[-1], b[-1]) + 1, step)


def _positions(some: range, among: range) -> slice:
    return slice(among.index(some[0]), among.index(some[-1]) + 1, some.step // among.step)


def _with(ranges: tuple[range, ...], axis: int, new: range) -> tuple[range, ...]:
    changed = [*ranges]
    changed[axis] = new
    return tuple(changed)


def _put(items: tuple[T, ...], axis: int, new: T) -> tuple[T, ...]:
    return (*items[:axis], new, *items[axis:])


def _without(items: tuple[T, ...], axis: int) -> tuple[T, ...]:
    return (*items[:axis], *items[axis + 1 :])
