"""Tables that give the numbers of a model's elements from their values."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from shardcheck.compare.run_table import UNKNOWN, RunTable
from shardcheck.tensors.dtypes import Array

# Lengths of runs.
LONG, SHORT = 8, 4
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# In a vector, neighbours may have been interleaved with others.
_STEPS_IN_A_VECTOR = (1, 2)


class Singles:
    """The float32 elements of some tensors. Each candidate is a tensor's numbers with its values."""

    def __init__(self, candidates: Iterator[tuple[Array, Array]]) -> None:
        # With its number in the low half, a plain sort does what a far slower argsort would.
        packed = [
            (_bits(values).astype(np.uint64) << 32) | own.ravel().view(np.uint64)
            for own, values in candidates
        ]
        ordered = np.sort(np.concatenate([np.zeros(0, np.uint64), *packed]))
        self._bits, self._numbers = (ordered >> 32).astype(np.uint32), ordered.astype(np.uint32).astype(int)
        twins = np.flatnonzero(self._bits[1:] == self._bits[:-1])
        self._numbers[twins] = self._numbers[twins + 1] = UNKNOWN
        self._has_zero = not (self._bits << 1).all()

    def numbers_of(self, values: Array) -> Array | None:
        """None unless each element is one of the model's and no other, or else padding."""
        bits, is_zero = _bits(values), values.ravel() == 0
        if not self._bits.size or values.size < LONG or (self._has_zero and is_zero.any()):
            return None
        slots = np.searchsorted(self._bits, bits).clip(max=self._bits.size - 1)
        found = np.where(self._bits[slots] == bits, self._numbers[slots], UNKNOWN)
        steps = np.diff(found[~is_zero])
        # Values that were changed into others of the model, as by a sign, would come in no order.
        is_regular = 2 * np.count_nonzero((steps[1:] == steps[:-1]) & (steps[1:] != 0)) > steps.size
        return found.reshape(values.shape) if is_regular and ((found >= 0) | is_zero).all() else None


class Runs(RunTable):
    """Those along one axis of some tensors, counted from the last."""

    def __init__(self, candidates: Iterator[tuple[Array, Array]], depth: int, length: int) -> None:
        def keyed() -> Iterator[tuple[Array, Array, int]]:
            for numbers, values in candidates:
                for step in _steps(values, -depth, length) if values.ndim >= depth else ():
                    lines = np.moveaxis(numbers, -depth, -1)
                    yield _keys(values, -depth, step, length), lines, lines.flat[step] - lines.flat[0]

        super().__init__(keyed(), length)

    def numbers_of(self, values: Array) -> Array:
        found = np.full(values.shape, UNKNOWN)
        for axis, step in product(range(values.ndim)[::-1], _STEPS_IN_A_VECTOR):
            if step in _steps(values, axis, self._length) and (found == UNKNOWN).any():
                self.fill(np.moveaxis(found, axis, -1), _keys(values, axis, step, self._length), step)
        return found


def _bits(values: Array) -> Array:
    return values.ravel().view(np.uint32)


def _steps(values: Array, axis: int, length: int) -> list[int]:
    steps = _STEPS_IN_A_VECTOR if values.size // max(values.shape[axis], 1) < 2 * LONG else (1,)
    return [step for step in steps if values.shape[axis] > (length - 1) * step]


def _keys(values: Array, axis: int, step: int, length: int) -> Array:
    """A hash of the run that starts at each position along the axis, which is moved last."""
    bits = np.moveaxis(values, axis, -1).astype(np.float64).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    count = bits.shape[-1] - (length - 1) * step
    keys = bits[..., :count].copy()
    for n in range(1, length):
        keys *= _MIXER
        keys += bits[..., n * step : n * step + count]
    return keys
