"""Doing to a weight's companions what a view does to the weight."""

from collections.abc import Iterator, Mapping

from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.tensors import views
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.views import View


def with_companions(model: Model, held: Mapping[str, View]) -> dict[str, View]:
    """`held`, with each weight replaced by the tensors that the model stores it as."""
    if not model.stored_as:
        return dict(held)
    return dict(entry for name, view in held.items() for entry in _stored(model, name, view))


def follow(view: View, companion: Companion) -> View:
    """The companion of `view`, made from the companions of the weights in it."""
    return _follow(view, companion)[0]


def _stored(model: Model, name: str, view: View) -> Iterator[tuple[str, View]]:
    first = views.first_name(view)
    companions = model.stored_as.get(first)
    if odd := next((n for n in views.names_in(view) if model.stored_as.get(n) != companions), None):
        raise Refusal(f"{name} joins {first} and {odd}, which are stored in different ways", "dtype_mismatch")
    if companions is None:
        yield name, view
    for companion in companions or ():
        yield companion.name(name), follow(view, companion)


def _follow(view: View, companion: Companion) -> tuple[View, Companion]:
    """Also gives how the result is tied to the axes of `view`."""
    match view:
        case views.Whole(shape=shape, name=name):
            return views.Whole(companion.shape(shape), companion.dtype, companion.name(name)), companion
        case views.Cut():
            return _cut(view, *_follow(view.of, companion))
        case views.Pick():
            inner, tie = _follow(view.of, companion)
            axis = _tied_one_to_one(view, tie, view.axis)
            return inner if axis is None else views.pick(inner, view.index, axis), tie.unstacked(view.axis)
        case views.Permute():
            inner, tie = _follow(view.of, companion)
            tie, order = tie.permuted(view.order)
            return views.permute(inner, order), tie
        case views.Reshape():
            inner, tie = _follow(view.of, companion)
            if inner.shape == view.of.shape:
                alike = Companion.like(view.shape, tie.pattern, tie.dtype)
                return views.reshape(inner, view.shape), alike
        case views.Joined():
            return _join(view, companion)
    raise _cannot(view, companion, "reshaped")


def _cut(view: views.Cut, inner: View, tie: Companion) -> tuple[View, Companion]:
    kept = view.kept
    axis = tie.following(view.axis) if kept.step == 1 else _tied_one_to_one(view, tie, view.axis)
    if axis is None:
        return inner, tie
    name, extent = views.first_name(view), view.of.shape[view.axis]
    start, stop = (tie.edge(name, view.axis, edge, extent) for edge in (kept.start, kept.stop))
    return views.cut(inner, axis, start, stop, kept.step), tie


def _join(view: views.Joined, companion: Companion) -> tuple[View, Companion]:
    followed = [None if isinstance(part, views.Zeros) else _follow(part, companion) for part in view.parts]
    tie = next(pair[1] for pair in followed if pair)
    parts = [
        pair[0] if pair else views.Zeros(tie.shape(part.shape), tie.dtype)
        for part, pair in zip(view.parts, followed, strict=True)
    ]
    if isinstance(view, views.Stack):
        at = min(view.axis, len(tie.axes))
        return views.stack(parts, at), tie.stacked(view.axis, at)
    if (axis := tie.following(view.axis)) is None:
        if len(set(parts)) > 1:
            raise _cannot(view, tie, f"joined along axis {view.axis}")
        return parts[0], tie
    if isinstance(view, views.Interleave):
        _tied_one_to_one(view, tie, view.axis)
        return views.interleave(parts, axis), tie
    for part in view.parts[:-1]:
        tie.edge(views.first_name(part), view.axis, part.shape[view.axis], view.shape[view.axis])
    return views.concat(parts, axis), tie


def _tied_one_to_one(view: View, tie: Companion, axis: int) -> int | None:
    if tie.ratio(axis) > 1:
        raise _cannot(view, tie, f"taken apart along axis {axis}, in less than {tie.ratio(axis)} at a time")
    return tie.following(axis)


def _cannot(view: View, companion: Companion, how: str) -> Refusal:
    name = views.first_name(view)
    return Refusal(f"{companion.name(name)} cannot follow {name} when that is {how}", "shape_mismatch")
