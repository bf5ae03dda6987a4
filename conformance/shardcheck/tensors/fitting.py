"""Finding the view that gives a tensor, from where each of its elements came from."""

import math
from collections.abc import Mapping
from itertools import pairwise, permutations

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.tensors import views
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import numbered
from shardcheck.tensors.views import View


class Fitter:
    """Elements are numbered through `sources`, as `corpus.views.numbered` does it."""

    def __init__(self, sources: Mapping[str, View]) -> None:
        self._sources = [*sources.values()]
        self.evaluate, self._starts = numbered({k: np.empty(v.shape, bool) for k, v in sources.items()})

    def view_of(self, name: str, numbers: Array) -> View:
        """Raises `Refusal` unless it finds a view that gives exactly these."""
        try:
            view = self._fit(numbers)
            if np.array_equal(self.evaluate(view), numbers):
                return view
        except ValueError:
            pass
        raise Refusal(f"transformers rearranges {name} when it saves it, in a way that no view can say")

    def _fit(self, numbers: Array) -> View:
        owners = np.searchsorted(self._starts, numbers, "right") - 1
        if owners.min() == owners.max():
            owner = int(owners.min())
            return _within(self._sources[owner], numbers - self._starts[owner])
        for axis, size in enumerate(numbers.shape):
            # Slices along the right axis differ in the first source that they draw on.
            firsts = np.moveaxis(owners, axis, 0).reshape(size, -1).min(1)
            edges, distinct = [0, *np.flatnonzero(np.diff(firsts)) + 1, size], len({*firsts})
            if distinct == 1:
                continue
            if distinct == size:
                return views.stack([self._fit(numbers.take(n, axis)) for n in range(size)], axis)
            if len(edges) > size:
                runs = [range(n, size, distinct) for n in range(distinct)]
                return views.interleave([self._fit(numbers.take(run, axis)) for run in runs], axis)
            return views.concat([self._fit(numbers.take(range(*run), axis)) for run in pairwise(edges)], axis)
        raise ValueError("no axis parts its sources")


def _within(view: View, numbers: Array) -> View:
    """A box of one tensor, perhaps with its elements in another order."""
    places = np.arange(math.prod(view.shape)).reshape(view.shape)
    if np.array_equal(places, numbers):
        return view
    for axis, indices in enumerate(np.unravel_index(numbers, view.shape) if view.shape else ()):
        kept = np.unique(indices).tolist()
        view = views.cut(view, axis, kept[0], kept[-1] + 1, kept[1] - kept[0] if kept[1:] else 1)
        places = places.take(kept, axis)
    while len(view.shape) > numbers.ndim and 1 in view.shape:
        view, places = views.pick(view, 0, axis := view.shape.index(1)), places.squeeze(axis)
    for order in permutations(range(places.ndim)):
        if np.array_equal(places.transpose(order), numbers):
            return views.permute(view, order)
    return _shuffled(view, np.searchsorted(places.ravel(), numbers))


def _shuffled(view: View, positions: Array) -> View:
    """Splits it into finer axes, permutes those and joins them again, as the permutation for RoPE does."""
    axes: list[tuple[int, int]] = []
    rest = positions.ravel()
    while rest.size > 1:
        steps = np.diff(rest)
        length = int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else rest.size
        axes.insert(0, (int(steps[0]), length))
        rest = rest[::length]
    stored = sorted(axes, reverse=True)
    fine = views.reshape(view, tuple(length for _, length in stored))
    return views.reshape(views.permute(fine, [stored.index(axis) for axis in axes]), positions.shape)
