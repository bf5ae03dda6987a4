"""Provenance tells where each element of a wrong tensor came from."""

from collections.abc import Iterator, Mapping

import numpy as np

from shardcheck.compare.numbers import bits
from shardcheck.compare.run_table import UNKNOWN, RunTable
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import numbered
from shardcheck.tensors.views import View

_PLAIN = ("float32", "bfloat16", "float16")


class Provenance:
    """Numbers every element of a model, and finds those numbers again from values alone.

    A 32-bit element is unique by itself. Narrower ones are found by runs of 64 bits, along rows or columns.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays
        self.names = [*arrays]
        self._numbers, self._starts = numbered(arrays)
        self._tables: dict[np.dtype[np.generic], RunTable] = {}

    def of_view(self, view: View) -> Array:
        """The number of each element that it should have, or -1 for padding."""
        return self._numbers(view)

    def of_values(self, actual: Array) -> Array:
        """The number of each element that it has, or `UNKNOWN`."""
        found = np.full(actual.shape, UNKNOWN)
        if actual.dtype not in self._tables:
            self._tables[actual.dtype] = RunTable(self._keyed(actual.dtype), _run_length(actual.dtype))
        for axis in _axes(actual) if (table := self._tables[actual.dtype]) else ():
            table.fill(np.moveaxis(found, axis, -1), _runs(actual, axis))
        return found

    def tensor_of(self, numbers: Array) -> Array:
        """An index into `names`."""
        return np.searchsorted(self._starts, numbers, "right") - 1

    def offset_of(self, numbers: Array) -> Array:
        """The C-order position in its own tensor."""
        offsets: Array = numbers - self._starts[self.tensor_of(numbers)]
        return offsets

    def _keyed(self, dtype: np.dtype[np.generic]) -> Iterator[tuple[Array, Array, int]]:
        # An answer in another float dtype is traced through the model cast to it.
        casts = dtype.name in _PLAIN and all(array.dtype != dtype for array in self.arrays.values())
        for array, start in zip(self.arrays.values(), self._starts, strict=False):
            if casts and array.dtype.name in _PLAIN:
                array = array.astype(np.float32).astype(dtype)
            for axis in _axes(array) if array.dtype == dtype else ():
                numbers = np.arange(start, start + array.size).reshape(array.shape)
                yield _runs(array, axis), np.moveaxis(numbers, axis, -1), array.shape[-1] if axis == -2 else 1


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
