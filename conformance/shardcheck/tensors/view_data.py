"""Views as JSON data: a tensor's name, or a table that names a step and what it is done to."""

from collections.abc import Mapping
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.tensors import views
from shardcheck.tensors.views import View

_JOINS = {"concat": views.concat, "stack": views.stack, "interleave": views.interleave}


def data_of(view: View) -> Any:
    match view:
        case views.Whole():
            return view.name
        case views.Cut(kept=kept):
            return {"cut": data_of(view.of), "axis": view.axis, "range": [kept.start, kept.stop, kept.step]}
        case views.Pick():
            return {"pick": data_of(view.of), "axis": view.axis, "index": view.index}
        case views.Permute():
            return {"permute": data_of(view.of), "order": [*view.order]}
        case views.Reshape():
            return {"reshape": data_of(view.of), "shape": [*view.shape]}
        case views.Joined():
            return {type(view).__name__.lower(): [*map(data_of, view.parts)], "axis": view.axis}
    raise ValueError("padding has no form as data")


def view_of(data: Any, stored: Mapping[str, View]) -> View:
    """Raises `Refusal` if the data does not fit the `stored` tensors."""
    try:
        return _view(data, stored)
    except (LookupError, TypeError, ValueError) as error:
        raise Refusal(f"{type(error).__name__}: {error}", "invalid_document") from error


def _view(data: Any, stored: Mapping[str, View]) -> View:
    match data:
        case str() if data in stored:
            return stored[data]
        case {"cut": of, "axis": axis, "range": kept}:
            return views.cut(_view(of, stored), axis, *kept)
        case {"pick": of, "axis": axis, "index": index} if index < (view := _view(of, stored)).shape[axis]:
            return views.pick(view, index, axis)
        case {"permute": of, "order": order} if sorted(order) == [*range(len(_view(of, stored).shape))]:
            return views.permute(_view(of, stored), order)
        case {"reshape": of, "shape": shape}:
            return views.reshape(_view(of, stored), tuple(shape))
        case {"axis": axis} if len(joins := data.keys() & _JOINS) == 1:
            join = joins.pop()
            parts = [_view(part, stored) for part in data[join]]
            free = axis if join == "concat" else None
            sizes = {tuple(size for n, size in enumerate(part.shape) if n != free) for part in parts}
            if len(sizes) == 1 and axis <= len(parts[0].shape):
                return _JOINS[join](parts, axis)
    raise Refusal(f"{data!r:.80} is no tensor of the model, and no step that fits one", "invalid_document")
