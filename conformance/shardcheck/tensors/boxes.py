"""Rectangular parts of tensors."""

import math
from itertools import starmap
from operator import add
from typing import Any, NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]


class TensorInfo(NamedTuple):
    shape: Shape
    dtype: str


class Box(NamedTuple):
    offset: Shape
    extent: Shape

    @classmethod
    def whole(cls, shape: Shape) -> "Box":
        return cls((0,) * len(shape), shape)

    @property
    def stop(self) -> Shape:
        return tuple(starmap(add, zip(self.offset, self.extent, strict=True)))

    @property
    def size(self) -> int:
        return math.prod(self.extent)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.offset, self.stop))

    @property
    def selector(self) -> tuple[Any, ...]:
        """An index that gives a view of the box, even for a scalar."""
        return (*self.slices, ...)

    def __str__(self) -> str:
        return "[" + ", ".join(f"{part.start}:{part.stop}" for part in self.slices) + "]"


def chunk(start: int, length: int, count: int, index: int) -> tuple[int, int]:
    """The start and length of one of `count` parts, as `torch.chunk` cuts. The last ones may be empty."""
    step = -(-length // count)
    first = min(index * step, length)
    return start + first, min(step, length - first)
