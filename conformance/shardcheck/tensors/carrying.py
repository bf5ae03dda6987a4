"""Doing to a companion what a view does to its weight. docs/reference/companions.md has the rules.

Forms and the reference's statements both use this. The oracle's statements have a way of their own, in
authoring/transforms/companions.py, so that each checks the other.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from shardcheck.contract.errors import Refusal
from shardcheck.tensors import views
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.views import View


class CannotFollow(Refusal):
    """No other sizes would help, as they would where a block is cut."""

    def __init__(self, view: View, companion: Companion, how: str, hint: str = "") -> None:
        name = views.first_name(view)
        super().__init__(f"{companion.name(name)} cannot follow {name} when that is {how}", "shape_mismatch")
        # For whoever declares companions.
        self.hint = hint


def follow(view: View, companion: Companion) -> View:
    """The companion of `view`, made from the companions of the weights in it."""
    return follow_with_ties(view, companion)[0]


def follow_with_ties(view: View, companion: Companion) -> tuple[View, Companion]:
    """Also gives how the result is tied to the axes of `view`."""
    if isinstance(view, views.Whole):
        shape, name = companion.shape(view.shape), companion.name(view.name)
        if type(view) is views.Whole:
            return views.Whole(shape, companion.dtype, name), companion
        # Slower, but it keeps what a subclass adds.
        return replace(view, shape=shape, dtype=companion.dtype, name=name), companion
    if isinstance(view, views.Joined):
        return _join(view, companion)
    if not isinstance(view, views.Derived):
        return views.Zeros(companion.shape(view.shape), companion.dtype), companion
    inner, tie = follow_with_ties(view.of, companion)
    match view:
        case views.Cut():
            return _cut(view, inner, tie), tie
        case views.Pick():
            axis = _tied_one_to_one(view, tie, view.axis)
            return inner if axis is None else views.pick(inner, view.index, axis), tie.unstacked(view.axis)
        case views.Permute():
            tie, order = tie.permuted(view.order)
            return views.permute(inner, order), tie
        case views.Reshape() if any(isinstance(axis, Tied) for axis in tie.axes):
            if tie.axes != tuple(map(Tied, range(len(view.of.shape)))):
                raise CannotFollow(view, tie, "reshaped", "it has no element for each of its weight's")
            return views.reshape(inner, view.shape), replace(tie, axes=(*map(Tied, range(len(view.shape))),))
    return inner, tie


def _cut(view: views.Cut, inner: View, tie: Companion) -> View:
    kept = view.kept or range(0)
    axis = tie.following(view.axis) if kept.step == 1 else _tied_one_to_one(view, tie, view.axis)
    if axis is None:
        return inner
    name, extent = views.first_name(view), view.of.shape[view.axis]
    start, stop = (tie.edge(name, view.axis, edge, extent) for edge in (kept.start, kept.stop))
    return views.cut(inner, axis, start, stop, kept.step)


def _join(view: views.Joined, companion: Companion) -> tuple[View, Companion]:
    weights = _rejoined(view.parts, view.axis) if isinstance(view, views.Concat) else view.parts
    followed = [None if isinstance(w, views.Zeros) else follow_with_ties(w, companion) for w in weights]
    first, tie = next(filter(None, followed))
    parts = [pair[0] if pair else follow(w, tie) for w, pair in zip(weights, followed, strict=True)]
    if isinstance(view, views.Stack):
        at = min(view.axis, len(tie.axes))
        return first if tie.shared else views.stack(parts, at), tie.stacked(view.axis, at)
    if (axis := tie.following(view.axis)) is None:
        if not tie.shared and any(pair and pair[0] != first for pair in followed):
            hint = "if they are all the same, declare it shared"
            raise CannotFollow(view, tie, f"joined along axis {view.axis}", hint)
        return first, tie
    if isinstance(view, views.Interleave):
        _tied_one_to_one(view, tie, view.axis)
        return views.interleave(parts, axis), tie
    name, edges = views.first_name(view), [*accumulate(weight.shape[view.axis] for weight in weights)]
    for edge in edges[:-1]:
        tie.edge(name, view.axis, edge, edges[-1])
    return views.concat(parts, axis), tie


def _rejoined(parts: Sequence[View], axis: int) -> list[View]:
    """Neighbours that stay neighbours are one cut: the heads of a block may be dealt out together."""
    joined = [parts[0]]
    for part in parts[1:]:
        last = joined[-1]
        if isinstance(last, views.Cut) and isinstance(part, views.Cut) and _adjoin(last, part, axis):
            joined[-1] = views.cut(part.of, axis, last.kept.start, part.kept.stop)
        else:
            joined.append(part)
    return joined


def _adjoin(a: views.Cut, b: views.Cut, axis: int) -> bool:
    plain = a.of is b.of and a.axis == b.axis == axis and a.kept.step == b.kept.step == 1
    return plain and a.kept.start <= a.kept.stop == b.kept.start <= b.kept.stop


def _tied_one_to_one(view: View, tie: Companion, axis: int) -> int | None:
    if (ratio := tie.ratio(axis)) > 1:
        name = views.first_name(view)
        how = f"taken apart along axis {axis}, in less than {ratio} at a time"
        raise Refusal(f"{tie.name(name)} cannot follow {name} when that is {how}", "shape_mismatch")
    return tie.following(axis)
