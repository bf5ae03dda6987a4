"""What each step does to whole arrays."""

from collections.abc import Sequence

import numpy as np

from shardcheck.authoring.tensors import MAX_ELEMENTS
from shardcheck.contract.errors import Refusal
from shardcheck.statements import Step
from shardcheck.tensors.dtypes import Array


def join(arrays: Sequence[Array], axis: int) -> Array:
    others = {(array.ndim, array.shape[:axis], array.shape[axis + 1 :]) for array in arrays}
    if len(others) > 1 or axis >= arrays[0].ndim:
        raise Refusal(f"{_shapes(arrays)} cannot be joined along axis {axis}", "shape_mismatch")
    if len(dtypes := {array.dtype.name for array in arrays}) > 1:
        raise Refusal(f"{' and '.join(sorted(dtypes))} cannot be joined", "dtype_mismatch")
    if sum(array.size for array in arrays) > MAX_ELEMENTS:
        raise Refusal(f"this makes a tensor of more than {MAX_ELEMENTS} elements", "limit_exceeded")
    return np.concatenate(arrays, axis)


def divide(array: Array, axis: int, shares: Sequence[int]) -> list[Array]:
    """Into parts whose extents are in the ratio of `shares`."""
    if axis >= array.ndim or array.shape[axis] % sum(shares):
        raise Refusal(
            f"{_shapes([array])} has no {sum(shares)} equal parts along axis {axis}", "shape_mismatch"
        )
    return np.split(array, np.cumsum(shares[:-1], dtype=int) * (array.shape[axis] // sum(shares)), axis)


def permute(array: Array, order: Sequence[int]) -> Array:
    if order and len(order) != array.ndim:
        raise Refusal(f"{list(order)} does not permute the axes of {_shapes([array])}", "shape_mismatch")
    return array.transpose(order or None)


def fuse(
    step: Step, arrays: Sequence[Array], axis: int, source_degree: int, target_degree: int
) -> list[Array]:
    """Unpack a fused input into its parts, and pack the parts if the output is fused."""
    heads, groups = step.num_heads or 1, step.num_key_value_groups or 1
    ratio = [heads, groups, groups] if step.num_heads else [1, 1]
    parts = list(arrays)
    if max(source_degree, target_degree) > MAX_ELEMENTS:
        raise Refusal(f"a TP degree is at most {MAX_ELEMENTS}", "limit_exceeded")
    if len(arrays) == 1:
        copies = _copies(step, source_degree)
        shares = [max(share // source_degree, 1) for share in ratio]
        ranks = [divide(chunk, axis, shares) for chunk in divide(arrays[0], axis, [1] * source_degree)]
        parts = [join([rank[n] for rank in ranks[:: copies if n else 1]], axis) for n in range(len(ratio))]
    in_ratio = divide(join(parts, axis), axis, ratio)
    if [part.shape for part in parts] != [part.shape for part in in_ratio]:
        raise Refusal(f"{_shapes(parts)} are not in the ratio {ratio} along axis {axis}", "shape_mismatch")
    if len(step.outputs) > 1:
        return parts
    copies = _copies(step, target_degree)
    chunks = [divide(parts[0], axis, [1] * target_degree)]
    for part in parts[1:]:
        chunks.append(
            [chunk for chunk in divide(part, axis, [1] * (target_degree // copies)) for _ in range(copies)]
        )
    return [join([chunk for rank in zip(*chunks, strict=True) for chunk in rank], axis)]


def _copies(step: Step, degree: int) -> int:
    """How many ranks hold each KV head."""
    heads, groups = step.num_heads, step.num_key_value_groups
    if not heads or not groups or groups % degree == 0:
        return 1
    if step.op != "fused_qkv_tp" or degree % groups or heads % degree:
        raise Refusal(f"{heads} heads with {groups} KV heads do not fit {degree} ranks", "shape_mismatch")
    return degree // groups


def _shapes(arrays: Sequence[Array]) -> str:
    return ", ".join(str(list(array.shape)) for array in arrays)
