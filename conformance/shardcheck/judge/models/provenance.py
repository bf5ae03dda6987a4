"""Provenance tells where each element of a wrong tensor came from."""

from collections.abc import Mapping

import numpy as np

from shardcheck.compare.numbers import bits
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import numbered
from shardcheck.tensors.views import View

UNKNOWN = -2
_PLAIN = ("float32", "bfloat16", "float16")


class Provenance:
    """Numbers every element of a model, and finds those numbers again from values alone.

    A 32-bit element is unique by itself. Narrower ones are found by runs of 64 bits, along rows or columns.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays
        self.names = [*arrays]
        self._numbers, self._starts = numbered(arrays)
        self._tables: dict[np.dtype[np.generic], tuple[Array, Array, Array]] = {}

    def of_view(self, view: View) -> Array:
        """The number of each element that it should have, or -1 for padding."""
        return self._numbers(view)

    def of_values(self, actual: Array) -> Array:
        """The number of each element that it has, or `UNKNOWN`."""
        found = np.full(actual.shape, UNKNOWN)
        keys, firsts, strides = self._table(actual.dtype)
        for axis in _axes(actual) if keys.size else ():
            runs, into = _runs(actual, axis), np.moveaxis(found, axis, -1)
            slots = np.searchsorted(keys, runs).clip(max=keys.size - 1)
            known = keys[slots] == runs
            for step in range(_run_length(actual.dtype)):
                window = into[..., step : step + runs.shape[-1]]
                np.copyto(window, firsts[slots] + step * strides[slots], where=known & (window == UNKNOWN))
        return found

    def tensor_of(self, numbers: Array) -> Array:
        """An index into `names`."""
        return np.searchsorted(self._starts, numbers, "right") - 1

    def offset_of(self, numbers: Array) -> Array:
        """The C-order position in its own tensor."""
        offsets: Array = numbers - self._starts[self.tensor_of(numbers)]
        return offsets

    def _table(self, dtype: np.dtype[np.generic]) -> tuple[Array, Array, Array]:
        """Each run that occurs once, sorted; its first element's number; and the step to the next."""
        if dtype not in self._tables:
            is_foreign = all(array.dtype != dtype for array in self.arrays.values())
            keys, firsts, strides = [np.zeros(0, np.uint64)], [np.zeros(0, int)], [np.zeros(0, int)]
            for array, start in zip(self.arrays.values(), self._starts, strict=False):
                # An answer in another float dtype is traced through the model cast to it.
                if (
                    array.dtype != dtype
                    and array.dtype.name in _PLAIN
                    and dtype.name in _PLAIN
                    and is_foreign
                ):
                    array = array.astype(np.float32).astype(dtype)
                for axis in _axes(array) if array.dtype == dtype else ():
                    runs, numbers = _runs(array, axis), np.arange(start, start + array.size)
                    numbers = np.moveaxis(numbers.reshape(array.shape), axis, -1)[..., : runs.shape[-1]]
                    keys.append(runs.ravel())
                    firsts.append(numbers.ravel())
                    strides.append(np.full(runs.size, array.shape[-1] if axis == -2 else 1))
            distinct, index, counts = np.unique(np.concatenate(keys), return_index=True, return_counts=True)
            once = index[counts == 1]
            self._tables[dtype] = (
                distinct[counts == 1],
                np.concatenate(firsts)[once],
                np.concatenate(strides)[once],
            )
        return self._tables[dtype]


def _run_length(dtype: np.dtype[np.generic]) -> int:
    return 1 if dtype.itemsize >= 4 else 8 // dtype.itemsize


def _axes(array: Array) -> list[int]:
    length = _run_length(array.dtype)
    return [axis for axis in (-1, -2)[: min(array.ndim, length)] if array.shape[axis] >= length]


def _runs(array: Array, axis: int) -> Array:
    """The run that starts at each position along the axis, which is moved last."""
    rows, length = np.moveaxis(bits(array), axis, -1).astype(np.uint64), _run_length(array.dtype)
    count = rows.shape[-1] - length + 1
    runs = rows[..., :count].copy()
    for step in range(1, length):
        runs |= rows[..., step : step + count] << np.uint64(8 * array.itemsize * step)
    return runs
