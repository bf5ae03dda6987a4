"""Where the elements of a fragment or target lie, in the logical tensor and in storage."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import add, mul, sub
from typing import NamedTuple

from shardcheck.layouts.fragments import Part
from shardcheck.tensors.boxes import Box, Shape


class Window(NamedTuple):
    """A strided view of a stored tensor, counted in its elements in C order."""

    start: int
    extent: Shape
    strides: Shape

    def along(self, axes: Sequence[int | None]) -> "Window":
        """With these of its axes, and a new one for each None. Those that come or go have the extent 1."""
        extent, strides = (tuple(1 if axis is None else part[axis] for axis in axes) for part in self[1:])
        return Window(self.start, extent, strides)


class Block(NamedTuple):
    """A non-empty box of a logical tensor, and where it is stored."""

    box: Box
    start: int
    strides: Shape

    def window(self, inner: Box) -> Window:
        steps = map(sub, inner.offset, self.box.offset)
        return _window(self.start + _dot(steps, self.strides), inner.extent, self.strides)


# Most pieces are read whole and lie alike, so a large plan needs few windows.
_window = lru_cache(maxsize=4096)(Window)


def blocks_of(part: Part) -> list[Block]:
    """One block for a box, a few for a flat range, none if the part is empty."""
    if part.flat_range is None:
        shapes = part.element_offset, part.element_extent, part.padding.before, part.padding.after
        return [] if 0 in part.element_extent else [_block(*map(tuple, shapes))]
    start, stop = part.flat_range
    strides = strides_of(part.element_extent)
    return [
        Block(
            Box(tuple(map(add, part.element_offset, run.offset)), run.extent),
            part.padding.before[0] + _dot(run.offset, strides) - start,
            strides,
        )
        for run in flat_boxes(part.element_extent, start, stop)
    ]


# Layers and experts are cut alike.
@lru_cache(maxsize=4096)
def _block(offset: Shape, extent: Shape, before: Shape, after: Shape) -> Block:
    if not (any(before) or any(after)):
        return Block(Box(offset, extent), 0, _strides_of(extent))
    strides = _strides_of(tuple(map(add, map(add, before, extent), after)))
    return Block(Box(offset, extent), _dot(before, strides), strides)


def flat_boxes(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    """Elements start..stop of a tensor, in C order, as boxes in that order."""
    if not shape:
        yield from [Box((), ())] * (stop - start)
        return
    strides = strides_of(shape)
    while start < stop:
        index = tuple(start // stride % size for stride, size in zip(strides, shape, strict=True))
        # The outermost axis along which whole steps fit.
        axis = next(a for a, stride in enumerate(strides) if start % stride == 0 and stride <= stop - start)
        steps = min((stop - start) // strides[axis], shape[axis] - index[axis])
        yield Box(index, (1,) * axis + (steps,) + shape[axis + 1 :])
        start += steps * strides[axis]


def intersection(a: Box, b: Box) -> Box | None:
    holds_b = True
    for start, length, at, size in zip(*a, *b, strict=True):
        if at >= start + length or start >= at + size or not (length and size):
            return None
        holds_b = holds_b and start <= at and at + size <= start + length
    if holds_b:
        return b
    offset = tuple(map(max, a.offset, b.offset))
    stop = map(min, map(add, a.offset, a.extent), map(add, b.offset, b.extent))
    return Box(offset, tuple(map(sub, stop, offset)))


def strides_of(shape: Shape) -> Shape:
    return _strides_of(tuple(shape))


# A large manifest has few distinct shapes.
@lru_cache(maxsize=4096)
def _strides_of(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _dot(index: Iterable[int], strides: Shape) -> int:
    return sum(map(mul, index, strides))
