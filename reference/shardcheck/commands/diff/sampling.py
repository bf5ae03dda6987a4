"""Looking at a little of a tensor, which may propose a cause, or at all of it, which may prove one."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.windows import box_window
from shardcheck.reference.geometry import strides_of
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.dtypes import Array, itemsize

SAMPLE_ELEMENTS = 64
# Large, since a transposed source is slow to read thinly.
_BAND_ELEMENTS = 2**21


class Sampled(NamedTuple):
    whole: Output
    sample: Array


def sample_of(whole: Output) -> Array:
    """The bits at its start, middle and end."""
    total = math.prod(whole.info.shape)
    if total <= 3 * SAMPLE_ELEMENTS:
        return read_range(whole, 0, total)
    starts = (0, (total - SAMPLE_ELEMENTS) // 2, total - SAMPLE_ELEMENTS)
    return np.concatenate([read_range(whole, start, start + SAMPLE_ELEMENTS) for start in starts])


def is_constant(bits: Array) -> bool:
    return bool((bits == bits[:1]).all())


def bands(shape: Shape) -> Iterator[Box]:
    """Boxes of modest size that tile a tensor. The elements of each follow one another in C order."""
    if 0 in shape or not shape:
        yield from [] if shape else [Box((), ())]
        return
    axis, stride = next(each for each in enumerate(strides_of(shape)) if each[1] <= _BAND_ELEMENTS)
    step, inner = _BAND_ELEMENTS // stride, shape[axis + 1 :]
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        extent = (1,) * axis + (min(step, shape[axis] - start), *inner)
        yield Box((*outer, start) + (0,) * len(inner), extent)


def room_for_band(whole: Output) -> Array:
    shape, dtype = whole.info
    return np.empty(min(math.prod(shape), _BAND_ELEMENTS) * itemsize(dtype), np.uint8)


def read_band(whole: Output, band: Box, room: Array | None = None) -> Array:
    """Its bits, flat."""
    start = box_window(band, whole.info.shape).start
    return read_range(whole, start, start + math.prod(band.extent), room)


def in_bands(*wholes: Output) -> Iterator[list[Array]]:
    """Of tensors of one shape. Each band overwrites the one before."""
    rooms = [room_for_band(whole) for whole in wholes]
    for band in bands(wholes[0].info.shape):
        yield [read_band(whole, band, room) for whole, room in zip(wholes, rooms, strict=True)]
