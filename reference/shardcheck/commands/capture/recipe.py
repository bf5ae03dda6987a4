"""A recipe with the layout of a real checkpoint, small, and without any of its weights."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.windows import unravel
from shardcheck.commands.capture.meshes import as_mesh
from shardcheck.layouts.fragments import Fragment
from shardcheck.reference.geometry import strides_of
from shardcheck.reference.validation import StoredTensor
from shardcheck.tensors.boxes import Box, Shape

_SHORTEST = 2
_WIDEST_PADDING = 2


def shrunk_layout(checkpoint: Checkpoint) -> dict[str, Any]:
    """The `tensors` and `source` of a recipe."""
    families: dict[object, list[StoredTensor]] = defaultdict(list)
    for tensor in checkpoint.tensors.values():
        # Tied tensors must keep one shape.
        families[tensor.name if tensor.tie_group_id is None else (tensor.tie_group_id,)].append(tensor)
    tensors, boxes = {}, []
    for family in families.values():
        fragments = [member for tensor in family for member in tensor.fragments]
        axes = _shrunk_axes(family[0].info.shape, fragments)
        for tensor in family:
            tensors[tensor.name] = _tensor_table(tensor, family[0], _moved(tensor.info.shape, axes))
        boxes += [_box_table(fragment, axes) for fragment in fragments]
    shapes = {name: tuple(table["shape"]) for name, table in tensors.items()}
    mesh = as_mesh(shapes, boxes, ("ddp", "fsdp") if checkpoint.format == "fsdp" else ("dp", "tp"))
    return {"tensors": tensors, "source": mesh or {"box": boxes}}


def _shrunk_axes(shape: Shape, fragments: Sequence[Fragment]) -> list[dict[int, int]]:
    """For each axis, the new place of every position at which something starts or ends."""
    edges = [{0, size} for size in shape]
    for fragment in fragments:
        ends = (_index(fragment.box, position) for position in fragment.flat_range or ())
        for corner in (fragment.box.offset, fragment.box.stop, *filter(None, ends)):
            for axis, position in enumerate(corner):
                edges[axis].add(position)
    axes = []
    for positions in map(sorted, edges):
        lengths = _shortened([stop - start for start, stop in pairwise(positions)])
        axes.append(dict(zip(positions, accumulate(lengths, initial=0), strict=True)))
    return _kept_oblong(shape, axes)


def _shortened(lengths: list[int]) -> list[int]:
    """Equal lengths stay equal and longer ones longer. None grows."""
    new = {length: min(length, small) for small, length in enumerate(sorted(set(lengths)), start=_SHORTEST)}
    return [new[length] for length in lengths]


def _kept_oblong(shape: Shape, axes: list[dict[int, int]]) -> list[dict[int, int]]:
    """Uncut axes differ from the others where they really do, or a transpose would go unseen."""
    real = {axis[size]: size for size, axis in zip(shape, axes, strict=True) if len(axis) > 2}
    for size, axis in sorted(zip(shape, axes, strict=True), key=lambda pair: pair[0]):
        if len(axis) == 2:
            while axis[size] < size and real.setdefault(axis[size], size) != size:
                axis[size] += 1
    return axes


def _index(box: Box, position: int) -> Shape | None:
    """The element of the tensor that is at a flat position of a box; None past the box's end."""
    if position >= box.size:
        return None
    return tuple(a + b for a, b in zip(box.offset, unravel(position, strides_of(box.extent)), strict=True))


def _moved(corner: Iterable[int], axes: list[dict[int, int]]) -> list[int]:
    return [axis[position] for position, axis in zip(corner, axes, strict=True)]


def _tensor_table(tensor: StoredTensor, first: StoredTensor, shape: list[int]) -> dict[str, Any]:
    fragment = tensor.fragments[0]
    table: dict[str, Any] = {"shape": shape, "dtype": tensor.info.dtype}
    if "{" in tensor.name:
        table["literal"] = True
    labels = {
        "role": (fragment.role, "parameter"),
        "component": (fragment.component_id, "model"),
        "fqn": (fragment.fqn, tensor.name),
    }
    table |= {key: value for key, (value, default) in labels.items() if value != default}
    if tensor is not first:
        table |= {"tied_to": first.name, "shared_storage": fragment.shared_storage_id is not None}
    return table


def _box_table(fragment: Fragment, axes: list[dict[int, int]]) -> dict[str, Any]:
    offset = _moved(fragment.box.offset, axes)
    extent = [stop - start for start, stop in zip(offset, _moved(fragment.box.stop, axes), strict=True)]
    table = {"tensor": fragment.logical_tensor_id, "rank": fragment.rank, "offset": offset, "extent": extent}
    if fragment.flat_range:
        ends = (_index(fragment.box, position) for position in fragment.flat_range)
        strides = strides_of(tuple(extent))
        origin = sum(map(mul, offset, strides))
        table["flat_range"] = [
            math.prod(extent) if end is None else sum(map(mul, _moved(end, axes), strides)) - origin
            for end in ends
        ]
    for key, widths in (("before", fragment.padding.before), ("after", fragment.padding.after)):
        if any(widths):
            table[key] = [min(width, _WIDEST_PADDING) for width in widths]
    return table
