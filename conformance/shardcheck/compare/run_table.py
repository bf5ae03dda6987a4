"""Finding the numbers of a model's elements from runs of their values."""

from collections.abc import Iterable

import numpy as np

from shardcheck.tensors.dtypes import Array

UNKNOWN = -2


class RunTable:
    """The runs of one length that occur only once. Every array has the runs' axis last."""

    def __init__(self, tensors: Iterable[tuple[Array, Array, int]], length: int) -> None:
        """For each tensor: the key of the run at each position, its numbers, and a run's step among them."""
        self._length = length
        keys, firsts, strides = [np.zeros(0, np.uint64)], [np.zeros(0, int)], [np.zeros(0, int)]
        for runs, numbers, stride in tensors:
            keys.append(runs.ravel())
            firsts.append(numbers[..., : runs.shape[-1]].ravel())
            strides.append(np.full(runs.size, stride))
        distinct, index, counts = np.unique(np.concatenate(keys), return_index=True, return_counts=True)
        self._keys, once = distinct[counts == 1], index[counts == 1]
        self._firsts, self._strides = np.concatenate(firsts)[once], np.concatenate(strides)[once]

    def __bool__(self) -> bool:
        return bool(self._keys.size)

    def fill(self, numbers: Array, runs: Array, step: int = 1) -> None:
        """Numbers what is still `UNKNOWN` and lies in a known run, whose elements are `step` apart."""
        slots = np.searchsorted(self._keys, runs).clip(max=self._keys.size - 1)
        known, firsts, strides = self._keys[slots] == runs, self._firsts[slots], self._strides[slots]
        for n in range(self._length * known.any()):
            window = numbers[..., n * step : n * step + runs.shape[-1]]
            np.copyto(window, firsts + n * strides, where=known & (window == UNKNOWN))
