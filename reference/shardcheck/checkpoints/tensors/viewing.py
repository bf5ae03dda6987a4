"""Views of tensors that lie in files, as the moves that would make them. No weight is read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from operator import mul

from shardcheck.checkpoints.tensors.outputs import Move, Output, box_target
from shardcheck.checkpoints.tensors.windows import unravel
from shardcheck.reference.geometry import Window, strides_of
from shardcheck.reference.tracing import Trace, Tracer, narrowed
from shardcheck.reference.transforms.reshaping import reshaped
from shardcheck.tensors import functions, views
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.views import View


def viewed(name: str, view: View, wholes: Mapping[str, Output]) -> Output:
    """`wholes` are the tensors that the view is of. Raises `Clash` if it has too many pieces."""
    target = box_target(name, TensorInfo(view.shape, view.dtype))
    if isinstance(view, views.Whole):
        return Output(target, wholes[view.name].moves)
    units = strides_of(view.shape)
    return Output(target, [_move(one, units) for one in _ToMoves(wholes).trace(view) if all(one.at)])


@dataclass(frozen=True, slots=True)
class _Stored(views.Whole):
    """What one move reads."""

    move: Move = field(compare=False)


class _ToMoves(Tracer):
    def __init__(self, wholes: Mapping[str, Output]) -> None:
        self._wholes = wholes

    def trace(self, view: View) -> Sequence[Trace]:
        if not isinstance(view, views.Cast | views.Apply):
            return super().trace(view)
        step = (
            functions.spelled(view.function, view.constant) if isinstance(view, views.Apply) else view.dtype
        )
        return [Trace(t.origin, t.taken, t.at, t.axes, (*t.operations, step)) for t in self.trace(view.of)]

    def ending_at(self, view: views.Whole | views.Reshape) -> Sequence[Trace]:
        if isinstance(view, views.Reshape):
            return reshaped([*filter(None, _without_steps(self.trace(view.of)))], view.of.shape, view.shape)
        units, axes, found = strides_of(view.shape), tuple(range(len(view.shape))), []
        for move in self._wholes[view.name].moves:
            start, extent, strides = move.target
            steps = [
                stride // unit if size > 1 else 1
                for stride, unit, size in zip(strides, units, extent, strict=True)
            ]
            places = zip(unravel(start, units), extent, steps, strict=True)
            at = tuple(range(first, first + size * step, step) for first, size, step in places)
            found.append(Trace(_Stored(extent, view.dtype, "", move), tuple(map(range, extent)), at, axes))
        return found


def _without_steps(traces: Sequence[Trace]) -> Iterator[Trace | None]:
    for one in traces:
        apart = [axis for axis, places in enumerate(one.at) if places.step > 1 and len(places) > 1]
        for chosen in product(*(one.at[axis] for axis in apart)):
            part: Trace | None = one
            at = [range(each.start, each.start + len(each)) for each in one.at]
            for axis, place in zip(apart, chosen, strict=True):
                at[axis] = range(place, place + 1)
                part = part and narrowed(part, axis, at[axis])
            yield part and part.placed(tuple(at), part.axes)


def _move(one: Trace, units: Sequence[int]) -> Move:
    assert isinstance(one.origin, _Stored)
    payload, stored, _, casts = one.origin.move
    extent = tuple(map(len, one.at))
    read = tuple(1 if axis is None else one.taken[axis].step * stored.strides[axis] for axis in one.axes)
    source = Window(
        stored.start + sum(map(mul, (each.start for each in one.taken), stored.strides)), extent, read
    )
    written = tuple(
        unit * (each.step if len(each) > 1 else 1) for each, unit in zip(one.at, units, strict=True)
    )
    target = Window(sum(map(mul, (each.start for each in one.at), units)), extent, written)
    return Move(payload, source, target, (*casts, *one.operations))
