"""The steps that join, cut and reshape values."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product
from typing import NamedTuple

from shardcheck.contract.limits import MAX_RANK
from shardcheck.reference.transforms import pieces
from shardcheck.reference.transforms.pieces import NO_AXIS, Clash, SourcedBox, Value, check_piece_count
from shardcheck.statements import Step
from shardcheck.statements.steps import TRANSPOSED
from shardcheck.tensors.boxes import Shape

# That one statement adds to one tensor.
MAX_PADDING = 2**32


def check_operands(step: Step, operands: Sequence[Value], axis: int) -> None:
    """They have the axis, and agree in all but their extent along it."""
    first, dtype = operands[0], None
    for name, value in zip(step.inputs, operands, strict=True):
        if axis >= len(value.shape):
            raise Clash(f"{shown(name, value)} has no axis {axis}", name=name)
        if value.shape[:axis] != first.shape[:axis] or value.shape[axis + 1 :] != first.shape[axis + 1 :]:
            both = f"{shown(step.inputs[0], first)} and {shown(name, value)}"
            raise Clash(f"{both} cannot be joined along axis {axis}", name=name)
        dtype = dtype or value.dtype
        if value.dtype not in (None, dtype):
            raise Clash(f"{name!r} is {value.dtype}, but is joined to {dtype}", "dtype_mismatch", name)


def shown(name: str, value: Value) -> str:
    return f"{name.replace(TRANSPOSED, '^T')!r} {list(value.shape)}"


def _misfit(step: Step, operands: Sequence[Value], problem: str, index: int = 0) -> Clash:
    return Clash(f"{shown(step.inputs[index], operands[index])} {problem}", name=step.inputs[index])


def _concat(step: Step, operands: Sequence[Value], axis: int) -> Sequence[Value]:
    for index, size in enumerate(step.sizes or ()):
        if operands[index].shape[axis] != size:
            raise _misfit(step, operands, f"does not have the size {size} along axis {axis}", index)
    return (pieces.concat(operands, axis),)


def _split(step: Step, operands: Sequence[Value], axis: int) -> Sequence[Value]:
    extent, count = operands[0].shape[axis], len(step.outputs)
    if step.sizes is None:
        if extent % count:
            raise _misfit(step, operands, f"does not split into {count} equal parts along axis {axis}")
        return pieces.split(operands[0], axis, count)
    if sum(step.sizes) != extent:
        raise _misfit(step, operands, f"does not split into {list(step.sizes)} along axis {axis}")
    return pieces.cut(operands[0], axis, [0, *accumulate(step.sizes)])


def _slice(step: Step, operands: Sequence[Value], axis: int) -> Sequence[Value]:
    extent, start, stop = operands[0].shape[axis], step.start or 0, step.stop or 0
    if step.size not in (None, extent):
        raise _misfit(step, operands, f"does not have the size {step.size} along axis {axis}")
    if stop > extent:
        raise _misfit(step, operands, f"has no {start}:{stop} along axis {axis}")
    return (pieces.cut(operands[0], axis, [0, start, stop, extent])[1],)


def _pad(step: Step, operands: Sequence[Value], axis: int) -> Sequence[Value]:
    value, start, stop, size = operands[0], step.start or 0, step.stop or 0, step.size or 0
    if value.shape[axis] != stop - start:
        raise _misfit(step, operands, f"does not fill {start}:{stop} along axis {axis}")
    before, after = (pieces.zeros_beside(value, axis, width) for width in (start, size - stop))
    if math.prod(before.shape) + math.prod(after.shape) > MAX_PADDING:
        raise Clash(f"this adds more than {MAX_PADDING} zeros", "limit_exceeded")
    return (pieces.concat([before, value, after], axis),)


def _interleave(step: Step, operands: Sequence[Value], axis: int) -> Sequence[Value]:
    runs = step.sizes or ()
    rounds = operands[0].shape[axis] // runs[0]
    for index, run in enumerate(runs):
        if operands[index].shape[axis] != rounds * run:
            raise _misfit(step, operands, f"is not {rounds} runs of {run} along axis {axis}", index)
    check_piece_count(rounds * len(runs))
    parts = [pieces.split(value, axis, rounds or 1) for value in operands]
    return (pieces.concat([run for turn in zip(*parts, strict=True) for run in turn], axis),)


def _deinterleave(step: Step, operands: Sequence[Value], axis: int) -> Sequence[Value]:
    runs = step.sizes or ()
    rounds, rest = divmod(operands[0].shape[axis], sum(runs))
    if rest:
        raise _misfit(step, operands, f"is not whole rounds of {list(runs)} along axis {axis}")
    check_piece_count(rounds * len(runs))
    parts = pieces.cut(operands[0], axis, [0, *accumulate(runs * rounds)])
    return [pieces.concat(parts[n :: len(runs)] or operands, axis) for n in range(len(runs))]


def _unstack(step: Step, operands: Sequence[Value], axis: int) -> Sequence[Value]:
    count = len(step.outputs)
    if operands[0].shape[axis] != count:
        raise _misfit(step, operands, f"does not have {count} parts along axis {axis}")
    return [pieces.without_axis(part, axis) for part in pieces.split(operands[0], axis, count)]


# Those whose operands have the step's axis, and have passed `check_operands`.
ALONG_AN_AXIS: dict[str, Callable[[Step, Sequence[Value], int], Sequence[Value]]] = {
    "concat": _concat,
    "split": _split,
    "slice": _slice,
    "pad": _pad,
    "interleave": _interleave,
    "deinterleave": _deinterleave,
    "unstack": _unstack,
}


def stack(step: Step, operands: Sequence[Value], axis: int) -> Value:
    if axis > len(operands[0].shape):
        raise _misfit(step, operands, f"has no place for a new axis {axis}")
    if len(operands[0].shape) == MAX_RANK:
        raise Clash(f"this makes a tensor of more than {MAX_RANK} axes", "limit_exceeded")
    for index, value in enumerate(operands):
        if value.shape != operands[0].shape:
            raise _misfit(step, operands, f"is stacked with {shown(step.inputs[0], operands[0])}", index)
    layers = [pieces.with_axis(value, axis) for value in operands]
    check_operands(step, layers, axis)
    return pieces.concat(layers, axis)


class _Run(NamedTuple):
    """Neighbours along one source axis, as some of the axes of a reshaped value have them."""

    # (source axis, distance) from the origin of the piece that they are cut from.
    shifts: tuple[tuple[int, int], ...]
    offset: Shape
    extent: Shape
    axes: Shape


def reshape(step: Step, value: Value) -> Value:
    wanted, size = step.shape or (), math.prod(value.shape)
    shape = tuple(size // -math.prod(wanted) if extent < 0 else extent for extent in wanted)
    if math.prod(shape) != size:
        raise _misfit(step, [value], f"cannot be reshaped to {list(wanted)}")
    groups, made = list(_groups(value.shape, shape)) if size else [], list[SourcedBox]()
    for piece in value.pieces if size else ():
        if 0 in piece.extent:
            continue
        choices = [_runs(piece, value.shape, old, new) for old, new in groups]
        check_piece_count(len(made) + math.prod(map(len, choices)))
        made += [_joined(piece, runs) for runs in product(*choices)]
    return Value(shape, value.dtype, tuple(made))


def _groups(before: Shape, after: Shape) -> Iterator[tuple[list[int], Shape]]:
    """The shortest runs of old axes and of new extents that hold equally many elements."""
    old = [axis for axis, extent in enumerate(before) if extent > 1]
    new = list(after)
    while new:
        axes, extents = list[int](), [new.pop(0)]
        while (excess := math.prod(extents) - math.prod(before[axis] for axis in axes)) != 0:
            if excess > 0:
                axes.append(old.pop(0))
            else:
                extents.append(new.pop(0))
        yield axes, tuple(extents)


def _runs(piece: SourcedBox, shape: Shape, old: list[int], new: Shape) -> list[_Run]:
    """The piece's part of the `old` axes, cut wherever the last old or the last new axis ends."""
    if not old:
        return [_Run((), (0,), (1,), (NO_AXIS,))]
    *outer, last = old
    runs: list[_Run] = []
    check_piece_count(math.prod(piece.extent[axis] for axis in outer))
    for steps in product(*(range(piece.extent[axis]) for axis in outer)):
        start = done = 0
        for axis, distance in zip(old, (*steps, 0), strict=True):
            start = start * shape[axis] + piece.offset[axis] + distance
        while done < piece.extent[last]:
            offset = tuple((start + done) // math.prod(new[n + 1 :]) % new[n] for n in range(len(new)))
            length = min(piece.extent[last] - done, new[-1] - offset[-1])
            shifts = tuple(zip((piece.axes[axis] for axis in old), (*steps, done), strict=True))
            units = len(new) - 1
            runs.append(
                _Run(shifts, offset, (1,) * units + (length,), (NO_AXIS,) * units + (piece.axes[last],))
            )
            check_piece_count(len(runs))
            done += length
    return runs


def _joined(piece: SourcedBox, runs: Sequence[_Run]) -> SourcedBox:
    origin = list(piece.origin)
    for axis, distance in (shift for run in runs for shift in run.shifts if shift[1]):
        origin[axis] += distance
    return SourcedBox(
        piece.source,
        tuple(origin),
        tuple(start for run in runs for start in run.offset),
        tuple(length for run in runs for length in run.extent),
        tuple(axis for run in runs for axis in run.axes),
        pieces.reshaped(piece.operations),
    )
