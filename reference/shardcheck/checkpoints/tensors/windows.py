"""Arithmetic on windows, for working on a part of a tensor at a time."""

import math
from collections.abc import Iterator
from operator import mul

import numpy as np

from shardcheck.layouts.fragments import Part
from shardcheck.reference.geometry import Window, flat_boxes, strides_of
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.dtypes import Array


def content_window(part: Part) -> Window:
    """Its elements in its stored tensor."""
    return box_window(part.content, part.padded_shape)


def box_window(box: Box, shape: Shape) -> Window:
    strides = strides_of(shape)
    return Window(sum(map(mul, box.offset, strides)), box.extent, strides)


def narrow(window: Window, box: Box) -> Window:
    return Window(window.start + sum(map(mul, box.offset, window.strides)), box.extent, window.strides)


def span(window: Window) -> int:
    """The number of stored elements from its first to its last. It must not be empty."""
    return 1 + sum(map(mul, window.extent, window.strides)) - sum(window.strides)


def is_run(window: Window) -> bool:
    """Whether its elements lie side by side in C order."""
    expected = 1
    for length, stride in zip(reversed(window.extent), reversed(window.strides), strict=True):
        if length != 1 and stride != expected:
            return 0 in window.extent
        expected *= length
    return True


def unravel(position: int, strides: Shape) -> Shape:
    index = []
    for stride in strides:
        steps, position = divmod(position, stride)
        index.append(steps)
    return tuple(index)


def count_before(window: Window, position: int) -> int:
    """How many of its elements lie before a position. It must be a non-empty box of a C-order tensor."""
    rest, count, inner = position - window.start, 0, math.prod(window.extent)
    for length, stride in zip(window.extent, window.strides, strict=True):
        if rest <= 0:
            return count
        inner //= length
        steps, rest = divmod(rest, stride)
        if steps >= length:
            return count + length * inner
        count += steps * inner
    return count + (rest > 0)


def boxes_within(window: Window, start: int, stop: int) -> Iterator[Box]:
    """The parts of such a window that lie at positions start..stop, in order, as boxes of the window."""
    end = window.start + span(window)
    if start <= window.start and end <= stop:
        yield Box.whole(window.extent)
    elif start < end and window.start < stop:
        yield from flat_boxes(window.extent, count_before(window, start), count_before(window, stop))


def view(buffer: memoryview, origin: int, window: Window, size: int) -> Array:
    """A window of a buffer that begins at position `origin`, as unsigned integers of `size` bytes."""
    strides = tuple(stride * size for stride in window.strides)
    return np.ndarray(window.extent, f"u{size}", buffer, (window.start - origin) * size, strides)
