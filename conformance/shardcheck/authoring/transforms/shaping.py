"""The steps that join, cut and reshape whole arrays."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from shardcheck.authoring.tensors import MAX_ELEMENTS
from shardcheck.authoring.transforms.arithmetic import divide, join
from shardcheck.contract.errors import Refusal
from shardcheck.statements import Step
from shardcheck.tensors.dtypes import Array


def _concat(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    extents = tuple(_extent(array, axis) for array in arrays)
    _need(step.sizes in (None, extents), f"the parts have the sizes {list(extents)}")
    return [join(arrays, axis)]


def _split(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    if step.sizes is None:
        return divide(arrays[0], axis, [1] * len(step.outputs))
    extent = _extent(arrays[0], axis)
    _need(sum(step.sizes) == extent, f"the sizes do not add up to {extent}")
    return np.split(arrays[0], np.cumsum(step.sizes)[:-1], axis)


def _stack(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    _need(all(axis <= array.ndim for array in arrays), f"there is no place for an axis {axis}")
    return [join([np.expand_dims(array, axis) for array in arrays], axis)]


def _unstack(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    extent = _extent(arrays[0], axis)
    _need(extent == len(step.outputs), f"axis {axis} has {extent} parts, not {len(step.outputs)}")
    return [part.squeeze(axis) for part in np.split(arrays[0], extent, axis)]


def _reshape(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    try:
        return [arrays[0].reshape(step.shape or ())]
    except ValueError as error:
        raise Refusal(str(error), "shape_mismatch") from error


def _slice(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    extent = _extent(arrays[0], axis)
    _need(step.size in (None, extent) and (step.stop or 0) <= extent, f"axis {axis} has the extent {extent}")
    return [arrays[0][(slice(None),) * axis + (slice(step.start, step.stop),)]]


def _pad(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    (array,), extent = arrays, _extent(arrays[0], axis)
    _need((step.start or 0) + extent == step.stop, f"axis {axis} has the extent {extent}")
    shape = (*array.shape[:axis], step.size or 0, *array.shape[axis + 1 :])
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise Refusal(f"this makes a tensor of more than {MAX_ELEMENTS} elements", "limit_exceeded")
    padded = np.zeros(shape, array.dtype)
    padded[(slice(None),) * axis + (slice(step.start, step.stop),)] = array
    return [padded]


def _interleave(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    joined = join(arrays, axis)
    owners = _owners(step, joined.shape[axis])
    extents = [array.shape[axis] for array in arrays]
    _need(np.bincount(owners, minlength=len(arrays)).tolist() == extents, f"{extents} differ in their runs")
    return [joined.take(np.argsort(np.argsort(owners, kind="stable")), axis)]


def _deinterleave(step: Step, arrays: Sequence[Array], axis: int) -> list[Array]:
    owners = _owners(step, _extent(arrays[0], axis))
    return [arrays[0].compress(owners == part, axis) for part in range(len(step.outputs))]


def _owners(step: Step, extent: int) -> Array:
    """For each index of an interleaved axis, the part that it belongs to."""
    runs = step.sizes or ()
    _need(extent % sum(runs) == 0, f"{extent} is no whole number of rounds of {list(runs)}")
    return np.searchsorted(np.cumsum(runs), np.arange(extent) % sum(runs), side="right")


def _extent(array: Array, axis: int) -> int:
    _need(axis < array.ndim, f"{list(array.shape)} has no axis {axis}")
    return int(array.shape[axis])


def _need(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise, "shape_mismatch")


STEPS: dict[str, Callable[[Step, Sequence[Array], int], list[Array]]] = {
    "concat": _concat,
    "split": _split,
    "stack": _stack,
    "unstack": _unstack,
    "reshape": _reshape,
    "slice": _slice,
    "pad": _pad,
    "interleave": _interleave,
    "deinterleave": _deinterleave,
}
