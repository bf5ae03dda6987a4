"""The oracle's way with a view: start from whole arrays, and do each step eagerly."""

from collections.abc import Mapping

import numpy as np

from shardcheck.tensors import functions, views
from shardcheck.tensors.dtypes import NUMPY, Array
from shardcheck.tensors.views import View


class Evaluator:
    def __init__(self, arrays: Mapping[str, Array], padding: Array | None = None) -> None:
        """`padding` is a scalar to pad with, where the arrays are not the model's own values."""
        self._arrays = arrays
        self._padding = padding
        # Ranks share views. Each is kept beside its value, so that its id stays its own.
        self._done: dict[int, tuple[View, Array]] = {}

    def all(self, held: Mapping[str, View]) -> dict[str, Array]:
        return {name: self(view) for name, view in held.items()}

    def __call__(self, view: View) -> Array:
        if isinstance(view, views.Whole):
            return self._arrays[view.name]
        if id(view) not in self._done:
            self._done[id(view)] = view, self._evaluate(view)
        return self._done[id(view)][1]

    def _evaluate(self, view: View) -> Array:
        match view:
            case views.Cut(kept=kept):
                return self(view.of)[(slice(None),) * view.axis + (slice(kept.start, kept.stop, kept.step),)]
            case views.Concat():
                return np.concatenate([self(part) for part in view.parts], view.axis)
            case views.Stack():
                return np.stack([self(part) for part in view.parts], view.axis)
            case views.Interleave():
                return np.stack([self(part) for part in view.parts], view.axis + 1).reshape(view.shape)
            case views.Pick():
                return np.asarray(self(view.of).take(view.index, view.axis))
            case views.Permute():
                return self(view.of).transpose(view.order)
            case views.Reshape():
                return self(view.of).reshape(view.shape)
            case views.Apply() if self._padding is None:
                return functions.applied(self(view.of), view.function, view.constant)
            case views.Cast() | views.Apply():
                return self(view.of).astype(NUMPY[view.dtype]) if self._padding is None else self(view.of)
        if self._padding is None:
            return np.zeros(view.shape, NUMPY[view.dtype])
        return np.full(view.shape, self._padding)


def numbered(arrays: Mapping[str, Array]) -> tuple[Evaluator, Array]:
    """An evaluator that gives each element's number, or -1 for padding; and each array's first number."""
    starts = np.cumsum([0, *(array.size for array in arrays.values())])
    numbers = {
        name: np.arange(start, start + array.size).reshape(array.shape)
        for (name, array), start in zip(arrays.items(), starts, strict=False)
    }
    return Evaluator(numbers, np.array(-1)), starts
