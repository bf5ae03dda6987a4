"""Megatron's flattened tensors, which its distributed optimizer saved up to megatron-core 0.15.

A tensor cut into an even grid is stored with the shape [*grid, elements in a cell], and each chunk is a range
of one cell's elements. Only `mcore_data` in the metadata has the true shape.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from operator import floordiv, mul
from typing import Any

from shardcheck.checkpoints.tensors.inventory import Builder, Payload
from shardcheck.contract.errors import InputError
from shardcheck.contract.files import sizes
from shardcheck.tensors.boxes import Box, Shape

_TRUE_SHAPE = "nd_reformulated_orig_global_shape"


@dataclass(frozen=True)
class Grid:
    shape: Shape
    cell: Shape

    @classmethod
    def stored_as(cls, name: str, shape: Shape, stored: Shape) -> "Grid":
        grid = cls(shape, tuple(map(floordiv, shape, stored)))
        if grid.stored_shape != stored or math.prod(stored) != math.prod(shape):
            raise ValueError(f"{name!r} is stored as {list(stored)}, which is no flattening of {list(shape)}")
        return grid

    @classmethod
    def of_boxes(cls, name: str, shape: Shape, boxes: Iterable[Box]) -> "Grid":
        """The boxes cover the tensor, so if they are alike they are a grid."""
        cell, *others = {box.extent for box in boxes}
        if others:
            cause = "is one of Megatron's flattened tensors, which DCP can hold only in equal pieces"
            raise InputError(f"{name!r} {cause}; give it a layout that cuts it evenly, or not at all")
        return cls(shape, cell)

    @property
    def stored_shape(self) -> Shape:
        return (*map(floordiv, self.shape, self.cell), math.prod(self.cell))

    @property
    def stacked_axes(self) -> int:
        """At most this many first axes count layers or experts. Megatron needs each of those stored apart."""
        return next((axis for axis, length in enumerate(self.cell) if length != 1), len(self.cell))

    def stored_box(self, box: Box) -> Box:
        return Box(
            (*map(floordiv, box.offset, self.cell), 0), (*(1 for _ in self.cell), math.prod(self.cell))
        )

    def add(self, builder: Builder, name: str, chunk: Payload, at: Shape, rank: int) -> None:
        *ones, length = chunk.shape
        if ones != [1] * len(self.shape):
            raise ValueError(
                f"a chunk of {name!r} has the shape {list(chunk.shape)}, not that of a flat range"
            )
        builder.add(
            name,
            replace(chunk, shape=(length,), strides=chunk.strides[-1:]),
            shape=self.shape,
            offset=tuple(map(mul, at, self.cell)),
            extent=self.cell,
            flat_range=(at[-1], at[-1] + length),
            rank=rank,
        )


def true_shapes(metadata: Mapping[str, Any]) -> dict[str, Shape]:
    described = metadata.get("mcore_data") or {}
    return {name: sizes(facts[_TRUE_SHAPE]) for name, facts in described.items() if _TRUE_SHAPE in facts}


def mcore_data(grids: Mapping[str, Grid]) -> dict[str, dict[str, Shape]]:
    return {name: {_TRUE_SHAPE: grid.shape} for name, grid in grids.items()}
