"""Running a program's steps in order."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from shardcheck.authoring.transforms import arithmetic, shaping
from shardcheck.authoring.transforms.casts import cast, cast_is_portable
from shardcheck.authoring.transforms.companions import Followers
from shardcheck.authoring.transforms.degrees import Degrees
from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.statements import Program, Step
from shardcheck.tensors.dtypes import FLOAT4_PAIR, Array, dtype_of


def run(
    program: Program,
    sources: Mapping[str, Array],
    degrees: Degrees,
    casts: bool = True,
    followers: Followers | None = None,
) -> dict[str, Array]:
    """The last binding of each name. Raises `Refusal`, and adds to `degrees.open_points`."""
    unbound, bound, position = dict(sources), dict[str, Array](), 0
    for step in program.steps:
        if step.op == "remove" and step.inputs[0] in unbound:
            unbound[step.inputs[0]] = np.zeros_like(unbound[step.inputs[0]])
        if not step.inputs or not step.outputs:
            continue
        for name in step.inputs:
            if name not in bound and name not in unbound:
                message = f"there is no {name!r}{suggestion(name, [*unbound, *bound])}"
                raise program.refusal(step, message, name=name)
        arrays = [bound[name] if name in bound else unbound[name] for name in step.inputs]
        act = partial(_apply, step, degrees, position, arrays[0].ndim)
        try:
            results = act(arrays) if casts or step.op != "cast" else arrays
            if followers:
                followers.follow(step, arrays, results, act)
        except Refusal as refusal:
            raise program.refusal(step, refusal.message, str(refusal.code)) from refusal
        bound.update(zip(step.outputs, results, strict=True))
        position += 1
    return bound


def check_packed_axis(step: Step, first: Array, rank: int) -> None:
    if step.op == "permute":
        replaces_last = list(step.permutation or range(rank)[::-1])[-1:] != list(range(rank))[-1:]
    else:
        replaces_last = (step.op, step.axis) in (("stack", rank), ("unstack", rank - 1))
    if replaces_last and dtype_of(first) == FLOAT4_PAIR:
        raise Refusal(f"the last axis of {FLOAT4_PAIR} must stay the last", "dtype_mismatch")


def _apply(step: Step, degrees: Degrees, position: int, rank: int, arrays: list[Array]) -> list[Array]:
    first, axis = arrays[0], step.axis or 0
    check_packed_axis(step, first, rank)
    if step.op in shaping.STEPS:
        return shaping.STEPS[step.op](step, arrays, axis)
    match step.op:
        case "rename":
            return arrays
        case "permute":
            return [arithmetic.permute(first, step.permutation or ())]
        case "cast":
            if dtype_of(first) in ("complex64", FLOAT4_PAIR):
                raise Refusal(f"{dtype_of(first)} cannot be cast to {step.dtype}", "dtype_mismatch")
            if not cast_is_portable(first, str(step.dtype)):
                degrees.open_points.add(
                    f"libraries differ on casting the values of {step.inputs[0]!r} to {step.dtype}"
                )
            return [cast(first, str(step.dtype))]
    if axis >= first.ndim:
        raise Refusal(f"{list(first.shape)} has no axis {axis}", "shape_mismatch")
    groups = step.num_key_value_groups or 0
    if step.op == "fused_qkv":
        return arithmetic.fuse(step, arrays, axis, groups, groups)
    source_degree = degrees.of_input(position, axis, rank) if len(step.inputs) == 1 else 1
    target_degree = degrees.of_output(position, axis, rank) if len(step.outputs) == 1 else 1
    if 0 < groups < source_degree:
        degrees.open_points.add(f"{step.inputs[0]!r} holds copies of its KV heads")
    return arithmetic.fuse(step, arrays, axis, source_degree, target_degree)
