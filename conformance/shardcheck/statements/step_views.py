"""Compiling a step: each of its outputs as a view of its operands.

A new kind of step is a function here, and its line in `_STEPS`. Tracing and companions come with the views.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from shardcheck.contract.limits import MAX_RANK
from shardcheck.statements import fused
from shardcheck.statements.operands import Clash, Operand, check_piece_count
from shardcheck.statements.steps import Step
from shardcheck.tensors import views
from shardcheck.tensors.dtypes import FLOAT4_PAIR
from shardcheck.tensors.views import View

# That one statement adds to one tensor.
MAX_PADDING = 2**32
# Of one axis. No range is longer.
MAX_EXTENT = 2**63 - 1


def views_of(step: Step, operands: Sequence[Operand], degrees: tuple[int, int] | None) -> Sequence[View]:
    """`degrees` are those of a fused macro's input and output. Raises `Clash`."""
    if operands[0].dtype == FLOAT4_PAIR:
        _check_pairs_stay_last(step, len(operands[0].shape))
    if step.axis is not None:
        _check_joinable(step, operands, step.axis)
    arguments = step, operands, step.axis or 0
    outputs = fused.rearrange(*arguments, *degrees) if degrees else _STEPS[step.op](*arguments)
    if max(outputs[0].shape, default=0) > MAX_EXTENT:
        raise Clash(f"this makes an axis longer than {MAX_EXTENT}", "limit_exceeded")
    return outputs


def _check_pairs_stay_last(step: Step, rank: int) -> None:
    last = rank - 1
    permuted = step.permutation[-1] != last if step.permutation else step.op == "permute" and rank > 1
    if permuted or (step.op == "stack" and step.axis == rank) or (step.op == "unstack" and step.axis == last):
        cause = f"{step.inputs[0]!r} holds two values in a byte along its last axis, which must stay the last"
        raise Clash(cause, "dtype_mismatch", step.inputs[0])


def _check_joinable(step: Step, operands: Sequence[Operand], axis: int) -> None:
    first, dtype = operands[0], ""
    for name, each in zip(step.inputs, operands, strict=True):
        if step.op == "stack":
            if each.shape != first.shape:
                raise each.misfit(step, f"is stacked with {first}")
        elif axis >= len(each.shape):
            raise each.misfit(step, f"has no axis {axis}")
        elif each.shape[:axis] != first.shape[:axis] or each.shape[axis + 1 :] != first.shape[axis + 1 :]:
            raise Clash(f"{first} and {each} cannot be joined along axis {axis}", name=name)
        dtype = dtype or each.dtype
        if each.dtype not in ("", dtype):
            raise Clash(f"{name!r} is {each.dtype}, but is joined to {dtype}", "dtype_mismatch", name)


# A plan lists even a permutation, cast or reshape that does nothing, which the functions in `views` drop.
def _permute(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,) = operands
    order = step.permutation or tuple(range(len(of.shape)))[::-1]
    if len(order) != len(of.shape):
        raise Clash(f"{list(order)} does not permute the axes of {of}", name=step.inputs[0])
    return [views.Permute(tuple(of.shape[each] for each in order), of.dtype, of, order)]


def _cast(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,), (name,) = operands, step.inputs
    if of.dtype in ("complex64", FLOAT4_PAIR):
        raise Clash(f"{name!r} is {of.dtype}, which {step.dtype} cannot hold", "dtype_mismatch", name)
    return [views.Cast(of.shape, str(step.dtype), of)]


def _reshape(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,), wanted = operands, step.shape or ()
    size = math.prod(of.shape)
    shape = tuple(size // -math.prod(wanted) if extent < 0 else extent for extent in wanted)
    if math.prod(shape) != size:
        raise of.misfit(step, f"cannot be reshaped to {list(wanted)}")
    return [views.Reshape(shape, of.dtype, of)]


def _concat(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    for each, size in zip(operands, step.sizes or (), strict=False):
        if each.shape[axis] != size:
            raise each.misfit(step, f"does not have the size {size} along axis {axis}")
    return [views.concat(operands, axis)]


def _split(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,), count = operands, len(step.outputs)
    sizes = step.sizes or (of.shape[axis] // count,) * count
    if sum(sizes) != of.shape[axis]:
        parts = list(sizes) if step.sizes else f"{count} equal parts"
        raise of.misfit(step, f"does not split into {parts} along axis {axis}")
    return _in_parts(of, axis, sizes)


def _slice(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,), start, stop = operands, step.start or 0, step.stop or 0
    if step.size not in (None, of.shape[axis]):
        raise of.misfit(step, f"does not have the size {step.size} along axis {axis}")
    if stop > of.shape[axis]:
        raise of.misfit(step, f"has no {start}:{stop} along axis {axis}")
    return [views.cut(of, axis, start, stop)]


def _pad(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,), start, stop, size = operands, step.start or 0, step.stop or 0, step.size or 0
    if of.shape[axis] != stop - start:
        raise of.misfit(step, f"does not fill {start}:{stop} along axis {axis}")
    padded = views.pad(of, axis, size, start)
    if math.prod(padded.shape) - math.prod(of.shape) > MAX_PADDING:
        raise Clash(f"this adds more than {MAX_PADDING} zeros", "limit_exceeded")
    return [padded]


def _interleave(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    runs = step.sizes or ()
    rounds = operands[0].shape[axis] // runs[0]
    for each, run in zip(operands, runs, strict=True):
        if each.shape[axis] != rounds * run:
            raise each.misfit(step, f"is not {rounds} runs of {run} along axis {axis}")
    check_piece_count(rounds * len(runs))
    turns = [views.share(each, axis, turn, rounds) for turn in range(rounds) for each in operands]
    return [views.concat(turns or operands, axis)]


def _deinterleave(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,), runs = operands, step.sizes or ()
    rounds, rest = divmod(of.shape[axis], sum(runs))
    if rest:
        raise of.misfit(step, f"is not whole rounds of {list(runs)} along axis {axis}")
    check_piece_count(rounds * len(runs))
    parts = _in_parts(of, axis, runs * rounds)
    return [views.concat(parts[n :: len(runs)] or operands, axis) for n in range(len(runs))]


def _stack(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    if axis > len(operands[0].shape):
        raise operands[0].misfit(step, f"has no place for a new axis {axis}")
    if len(operands[0].shape) == MAX_RANK:
        raise Clash(f"this makes a tensor of more than {MAX_RANK} axes", "limit_exceeded")
    return [views.stack(operands, axis)]


def _unstack(step: Step, operands: Sequence[Operand], axis: int) -> Sequence[View]:
    (of,), count = operands, len(step.outputs)
    if of.shape[axis] != count:
        raise of.misfit(step, f"does not have {count} parts along axis {axis}")
    return [views.pick(of, index, axis) for index in range(count)]


def _in_parts(of: View, axis: int, sizes: Sequence[int]) -> list[View]:
    return [views.cut(of, axis, *edges) for edges in pairwise([0, *accumulate(sizes)])]


_STEPS: dict[str, Callable[[Step, Sequence[Operand], int], Sequence[View]]] = {
    "rename": lambda step, operands, axis: operands,
    "permute": _permute,
    "cast": _cast,
    "reshape": _reshape,
    "concat": _concat,
    "split": _split,
    "slice": _slice,
    "pad": _pad,
    "interleave": _interleave,
    "deinterleave": _deinterleave,
    "stack": _stack,
    "unstack": _unstack,
}
