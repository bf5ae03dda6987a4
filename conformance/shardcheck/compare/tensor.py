"""The engine reads every tensor through this interface, a sample or a band at a time, wherever it lies."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from shardcheck.compare.numbers import bits, same_bits
from shardcheck.tensors.boxes import Box, Shape, TensorInfo
from shardcheck.tensors.dtypes import NUMPY, Array, dtype_of, itemsize

SAMPLE_ELEMENTS = 64
# Large, since a transposed source is slow to read thinly.
_BAND_ELEMENTS = 2**21


class Tensor:
    """By itself, this is a saved digest's tensor: a hash and no values. Subclasses have values."""

    has_values = False

    def __init__(self, info: TensorInfo, sha256: str | None = None) -> None:
        self.info, self.sha256 = info, sha256
        self.shape, self.dtype, self.size = info.shape, info.dtype, math.prod(info.shape)
        self._sample: Array | None = None

    def read(self, start: int, stop: int, room: Array | None = None) -> Array:
        """Some of its elements in C order, as unsigned integers. `room` has bytes that may hold them."""
        raise NotImplementedError

    def permuted(self, order: Sequence[int]) -> "Tensor":
        raise NotImplementedError

    def cast(self, dtype: str) -> "Tensor":
        raise NotImplementedError

    def has_bits_of(self, other: "Tensor") -> bool:
        """Whatever their shapes, if they have one size."""
        return all(same_bits(*pair) for pair in in_bands(self, other))

    @property
    def sample(self) -> Array:
        """The bits at its start, middle and end."""
        # Python 3.11's cached_property would make threads take turns.
        if self._sample is None:
            step, last = SAMPLE_ELEMENTS, self.size - SAMPLE_ELEMENTS
            ranges = [(at, at + step) for at in (0, last // 2, last)] if last > 2 * step else [(0, self.size)]
            self._sample = np.concatenate([self.read(*each) for each in ranges])
        return self._sample

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)

    def room_for_band(self) -> Array:
        return np.empty(min(self.size, _BAND_ELEMENTS) * itemsize(self.dtype), np.uint8)

    def read_band(self, band: Box, room: Array | None = None) -> Array:
        start = int(np.ravel_multi_index(band.offset, self.shape)) if self.shape else 0
        return self.read(start, start + band.size, room).reshape(band.extent)


class InMemory(Tensor):
    has_values = True

    def __init__(self, array: Array) -> None:
        self._array, self._bits = array, bits(array).ravel()
        super().__init__(
            TensorInfo(array.shape, dtype_of(array)), hashlib.sha256(self._bits.data).hexdigest()
        )

    def read(self, start: int, stop: int, room: Array | None = None) -> Array:
        return self._bits[start:stop]

    def permuted(self, order: Sequence[int]) -> Tensor:
        return InMemory(self._array.transpose(order))

    def cast(self, dtype: str) -> Tensor:
        # ml_dtypes has no cast between some of its own.
        is_direct = np.can_cast(self._array.dtype, NUMPY[dtype], "unsafe")
        return InMemory((self._array if is_direct else self._array.astype(np.float64)).astype(NUMPY[dtype]))


def bands(shape: Shape) -> Iterator[Box]:
    """Boxes of modest size that tile a tensor. The elements of each follow one another in C order."""
    if 0 in shape or not shape:
        yield from [] if shape else [Box((), ())]
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _BAND_ELEMENTS)
    inner = shape[axis + 1 :]
    step = _BAND_ELEMENTS // math.prod(inner)
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        extent = (1,) * axis + (min(step, shape[axis] - start), *inner)
        yield Box((*outer, start) + (0,) * len(inner), extent)


def in_bands(*tensors: Tensor) -> Iterator[list[Array]]:
    """The flat bits of tensors of one size. Each band overwrites the one before."""
    rooms, start = [tensor.room_for_band() for tensor in tensors], 0
    for band in bands(tensors[0].shape):
        yield [each.read(start, start + band.size, room) for each, room in zip(tensors, rooms, strict=True)]
        start += band.size
