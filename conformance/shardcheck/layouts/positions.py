"""Which elements of a logical tensor a piece holds."""

from collections.abc import Sequence

import numpy as np

from shardcheck.layouts.fragments import Part
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.dtypes import Array


def cut(whole: Array, box: Box, flat_range: Sequence[int] | None = None) -> Array:
    """A piece's elements, without padding."""
    held: Array = whole[box.selector]
    return held.reshape(-1)[slice(*flat_range)] if flat_range else held


def box_positions(shape: Shape, box: Box, flat_range: Sequence[int] | None = None) -> Array:
    """Where a piece's elements lie in a tensor of this shape, in C order. What lies outside is left out."""
    held: Array = np.zeros((), np.int64)
    for size, part in zip(shape, box.slices, strict=True):
        held = np.add.outer(held * size, np.arange(*part.indices(size)))
    return held.reshape(-1)[slice(*flat_range) if flat_range else slice(None)]


def positions(part: Part) -> Array:
    return box_positions(part.global_shape, part.box, part.flat_range)


def padded_positions(part: Part) -> Array:
    """For each element of the stored tensor, its position in the logical tensor; -1 in the padding."""
    places = np.full(part.padded_shape, -1)
    places[part.content.selector] = positions(part).reshape(part.content.extent)
    return places


def joined(pieces: Sequence[tuple[Part, Array]]) -> Array:
    """The logical tensor, from each piece and its elements. What none holds is zero."""
    whole = np.zeros(pieces[0][0].global_shape, pieces[0][1].dtype)
    for part, content in pieces:
        whole.put(positions(part), content, mode="clip")
    return whole
