"""Recording what torch code does to tensors that have no values, as views. It costs the same at any size."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from shardcheck.tensors import views
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.views import View

_KEEPS_ORDER = (
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("contiguous", "clone", "detach", "to"),
)


class Recorder(TorchFunctionMode):
    """A result has a view only if it was made by moving the elements of tensors that have one."""

    def __init__(self) -> None:
        super().__init__()
        # Each tensor is kept, so that no other gets its id.
        self._known: dict[int, tuple[torch.Tensor, View]] = {}

    def add(self, tensor: torch.Tensor, view: View) -> None:
        self._known[id(tensor)] = tensor, view

    def view_of(self, tensor: object) -> View | None:
        return self._known[id(tensor)][1] if id(tensor) in self._known else None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **kwargs or {})
        results = result if isinstance(result, tuple) else (result,)
        if args and all(isinstance(each, torch.Tensor) for each in results):
            given = [*map(self.view_of, args[0] if isinstance(args[0], list | tuple) else args[:1])]
            sources, shapes = [*filter(None, given)], [tuple(each.shape) for each in results]
            made = (
                _made(func.__name__, sources, [*args[1:], *(kwargs or {}).values()], shapes)
                if all(given)
                else ()
            )
            for tensor in results:
                # It may have been changed in place.
                self._known.pop(id(tensor), None)
            for tensor, view in zip(results, made, strict=False):
                if view.shape == tuple(tensor.shape):
                    self.add(tensor, view)
        return result


def _made(name: str, sources: Sequence[View], rest: Sequence[Any], shapes: Sequence[Shape]) -> Sequence[View]:
    """The view of each result, or none if the function is not one that only moves elements."""
    view, rank = sources[0], len(sources[0].shape)
    along = rest[0] if rest else 0
    match name, *rest:
        case ["cat" | "concat" | "concatenate", *_]:
            return [_concat(sources, along % rank)]
        case ["stack", *_]:
            return [views.stack(sources, along % (rank + 1))]
        case ["unbind", *_]:
            return [views.pick(view, index, along % rank) for index in range(len(shapes))]
        case ["chunk" | "split", *_]:
            cut = next((n for n in range(rank) if shapes[0][n] != view.shape[n]), 0)
            edges = accumulate((shape[cut] for shape in shapes), initial=0)
            return [views.cut(view, cut, start, stop) for start, stop in pairwise(edges)]
        case ["transpose", int(first), int(second)]:
            order = [*range(rank)]
            order[first], order[second] = order[second], order[first]
            return [views.permute(view, order)]
        case ["permute", *order]:
            return [views.permute(view, [axis % rank for axis in np.ravel(order).tolist()])]
        case ["__getitem__", index]:
            return _indexed(view, index if isinstance(index, tuple) else (index,))
    return [_reshaped(view, shapes[0])] if name in _KEEPS_ORDER else ()


def _concat(parts: Sequence[View], axis: int) -> View:
    """Experts are stacked last, as in a table, so that each stays a view of its own."""
    stacks = [part.parts for part in parts if isinstance(part, views.Stack) and part.axis == 0]
    if axis and len(stacks) == len(parts):
        return views.stack([views.concat(own, axis - 1) for own in zip(*stacks, strict=True)])
    return views.concat(parts, axis)


def _indexed(view: View, index: Sequence[object]) -> Sequence[View]:
    if not all(isinstance(each, int | slice) for each in index):
        return ()
    for axis, each in reversed([*enumerate(index)]):
        if isinstance(each, slice):
            view = views.cut(view, axis, *each.indices(view.shape[axis]))
        elif isinstance(each, int):
            view = views.pick(view, each % view.shape[axis], axis)
    return [view]


def _reshaped(view: View, shape: Shape) -> View:
    """No piece can be traced through a reshape, so it is said in other steps where those can say it."""
    if shape == view.shape:
        return view
    for axis in range(max(len(shape), len(view.shape))):
        if view.shape == (*shape[:axis], 1, *shape[axis:]):
            return views.pick(view, 0, axis)
        if shape == (*view.shape[:axis], 1, *view.shape[axis:]):
            return views.stack([view], axis)
    match view:
        case views.Reshape(of=inner):
            return _reshaped(inner, shape)
        case views.Permute(of=views.Reshape(of=inner) as fine, order=order) if inner.shape == shape:
            for axis in range(len(shape)):
                after = axis + len(fine.shape) - len(shape) + 1
                is_split = (*fine.shape[:axis], *fine.shape[after:]) == (*shape[:axis], *shape[axis + 1 :])
                if is_split and all(old == new for new, old in enumerate(order) if not axis <= new < after):
                    places = np.arange(shape[axis]).reshape(fine.shape[axis:after])
                    moved = places.transpose([each - axis for each in order[axis:after]])
                    return _reordered(inner, axis, moved.reshape(-1, moved.shape[-1]).tolist())
    return views.reshape(view, shape)


def _reordered(view: View, axis: int, runs: Sequence[Sequence[int]]) -> View:
    """Each run is evenly spaced, as after the permutation for RoPE."""
    cuts = [views.cut(view, axis, run[0], run[-1] + 1, run[1] - run[0] if run[1:] else 1) for run in runs]
    return views.concat(cuts, axis)
