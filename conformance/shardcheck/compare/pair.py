"""A pair is what a rule looks at: tensor A as it should be, tensor B as it is, and where they differ."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardcheck.compare.intervals import Fits
from shardcheck.compare.numbers import bits, is_real, narrower, numbers, widened
from shardcheck.compare.tensor import SAMPLE_ELEMENTS, InMemory, Tensor, in_bands
from shardcheck.compare.value_pairs import SeenPairs
from shardcheck.tensors.dtypes import Array

_SLICE_ELEMENTS = 2**16


class Scan(NamedTuple):
    """What the pass that compared two tensors of one shape has found out. It spares most rules another."""

    different: int
    # The position of a differing element.
    first: int | None
    # False if the elements cannot just have changed places.
    keeps_sum: bool = True
    fits: Fits | None = None


class Pair:
    def __init__(self, a: Tensor, b: Tensor, scan: Scan | None) -> None:
        """There is no scan if the shapes differ, or if a side has no values."""
        self.a, self.b, self.scan = a, b, scan

    @cached_property
    def in_one_dtype(self) -> "Pair | None":
        """The narrower of two floats, since a cast to it may have lost digits."""
        if self.a.dtype == self.b.dtype:
            return self
        if not (dtype := narrower(self.a.dtype, self.b.dtype)):
            return None
        a, b = (each if each.dtype == dtype else each.cast(dtype) for each in (self.a, self.b))
        return Pair(a, b, self.scan)

    def slices(self, each_once: bool = False) -> Iterator[tuple[Array, Array]]:
        """The bits of both: a few that include a difference, and then all, in slices that fit the cache.

        With `each_once`, a pair of values that was given before may be left out.
        """
        yield self._glimpse
        is_narrow = max(self.a.sample.itemsize, self.b.sample.itemsize) <= 2
        seen = SeenPairs() if each_once and is_narrow else None
        for band in in_bands(self.a, self.b):
            x, y = seen.new(*band) if seen else band
            for at in range(0, x.size, _SLICE_ELEMENTS):
                yield x[at : at + _SLICE_ELEMENTS], y[at : at + _SLICE_ELEMENTS]

    @cached_property
    def example(self) -> tuple[complex, complex]:
        """Both values of one element, which differs if any in the glimpse does. It rules out many causes."""
        x, y = map(numbers, self._glimpse, (self.a.dtype, self.b.dtype))
        place = int((x != y).argmax())
        return complex(x[place]), complex(y[place])

    @cached_property
    def _glimpse(self) -> tuple[Array, Array]:
        start = self.scan.first if self.scan else None
        if start is None or not np.array_equal(self.a.sample, self.b.sample):
            return self.a.sample, self.b.sample
        stop = min(start + SAMPLE_ELEMENTS, self.a.size)
        return self.a.read(start, stop), self.b.read(start, stop)


class ArrayPair(Pair):
    """Two tensors that are small enough to be held whole, as the judge's are."""

    def __init__(self, expected: Array, actual: Array) -> None:
        self.expected, self.actual = expected, actual
        super().__init__(InMemory(expected), InMemory(actual), None)
        if self.a.shape == self.b.shape:
            places = np.flatnonzero(self.wrong)
            self.scan = Scan(places.size, int(places[0]) if places.size else None)

    @property
    def is_comparable(self) -> bool:
        return self.a.info == self.b.info

    @cached_property
    @np.errstate(all="ignore")
    def wrong(self) -> Array:
        """Of tensors of one shape: by their bits if they have one dtype, and otherwise by their values."""
        if self.is_comparable or not (is_real(self.a.dtype) and is_real(self.b.dtype)):
            return np.asarray(bits(self.expected) != bits(self.actual))
        x, y = (widened(numbers(each.read(0, each.size), each.dtype)) for each in (self.a, self.b))
        return np.asarray((x != y) & ~(np.isnan(x) & np.isnan(y))).reshape(self.a.shape)
