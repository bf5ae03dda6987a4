"""Tensors for a library to load into, and the padding that goes around what it loaded."""

import math

import numpy as np

from shardcheck.contract.errors import Unsupported
from shardcheck.layouts.fragments import Target
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.dtypes import NUMPY, Array

# An invalid case may claim any size, and running out of memory would be blamed on the library.
MAX_ELEMENTS = 2**28


def check_size(shape: Shape) -> None:
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise Unsupported("a tensor is too large to allocate")


def unwritten(shape: Shape, dtype: str) -> Array:
    """Filled with a pattern, so that an element which a library leaves alone cannot be right by luck."""
    check_size(shape)
    size = math.prod(shape) * NUMPY[dtype].itemsize
    return np.full(size, 1 if dtype == "bool" else 0x5B, np.uint8).view(NUMPY[dtype]).reshape(shape)


def destination(target: Target) -> Array:
    """An `unwritten` array for the target's elements, without its padding."""
    return unwritten(target.content.extent, target.dtype)


def padded(target: Target, tensor: object) -> Array:
    """The tensor inside the target's zero padding. A wrong dtype or shape stays wrong."""
    array = to_numpy(tensor)
    if array.ndim != len(target.padding.before):
        return array
    shape = tuple(map(sum, zip(target.padding.before, array.shape, target.padding.after, strict=True)))
    check_size(shape)
    result = np.zeros(shape, array.dtype)
    result[Box(target.padding.before, array.shape).selector] = array
    return result
