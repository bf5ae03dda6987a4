"""The reference's plans, restated for files: which stored elements go where."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from operator import add, mul
from typing import NamedTuple

from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.checkpoints.tensors.windows import box_window, narrow, span, unravel
from shardcheck.layouts.fragments import Padding, Target
from shardcheck.reference.copies import Copy, TargetPlan
from shardcheck.reference.geometry import Window, blocks_of, strides_of
from shardcheck.tensors import functions
from shardcheck.tensors.boxes import Box, Shape, TensorInfo


class Move(NamedTuple):
    """Both windows have the target's axes. The source counts elements from the payload's start."""

    payload: Payload
    source: Window
    target: Window
    # Dtypes, and from a mapping also functions, as `functions.spelled` has them.
    casts: tuple[str, ...] = ()


class Output(NamedTuple):
    """A tensor that can be produced, a range at a time. What no move writes is zero."""

    target: Target
    moves: list[Move]

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.target.global_shape, self.target.dtype)


def output_of(plan: TargetPlan, payloads: Mapping[str, Payload]) -> Output:
    return Output(plan.target, [move_of(copy, payloads[copy.fragment.fragment_id]) for copy in plan.copies])


def move_of(copy: Copy, payload: Payload) -> Move:
    source = copy.source if payload.is_contiguous else _restrided(copy, payload)
    source = source if copy.axes is None else source.along(copy.axes)
    widened = () if payload.dtype == copy.fragment.dtype else (str(copy.fragment.dtype),)
    return Move(payload, source, copy.target, widened + copy.casts)


def box_target(name: str, info: TensorInfo, box: Box | None = None) -> Target:
    """A box of a tensor, or all of it, without padding."""
    whole, padding = _unpadded(info.shape)
    offset, extent = box or whole
    return Target(
        logical_tensor_id=name,
        payload_key=name,
        dtype=info.dtype,  # type: ignore[arg-type]
        global_shape=info.shape,
        element_offset=offset,
        element_extent=extent,
        padding=padding,
        rank=0,
    )


@lru_cache(maxsize=4096)
def _unpadded(shape: Shape) -> tuple[Box, Padding]:
    whole = Box.whole(shape)
    return whole, Padding(whole.offset, whole.offset)


def plain_boxes(output: Output) -> Iterator[Output]:
    """The same elements as boxes without padding: one, or a few for a flat range, or none if it is empty."""
    for block in blocks_of(output.target):
        stop = block.start + span(block.window(block.box))
        moves = [
            move._replace(target=box_window(_place(move.target, block.start), block.box.extent))
            for move in output.moves
            if block.start <= move.target.start < stop
        ]
        yield Output(box_target(output.target.logical_tensor_id, output.info, block.box), moves)


def unstacked(box: Output, axes: int) -> Iterator[Output]:
    """A plain box, in parts that have length 1 on its first axes."""
    name, (offset, extent) = box.target.logical_tensor_id, box.target.box
    ones, zeros = (1,) * len(extent[:axes]), (0,) * len(extent[axes:])
    moves: dict[Shape, list[Move]] = {index: [] for index in product(*map(range, extent[:axes]))}
    for move in box.moves:
        at, lengths = _place(move.target, 0)
        target = box_window(Box((0,) * len(ones) + at[axes:], ones + lengths[axes:]), ones + extent[axes:])
        for index in product(*map(range, lengths[:axes])):
            part = narrowed(move, Box(index + zeros, target.extent))._replace(target=target)
            moves[tuple(map(add, at, index))].append(part)
    for index, held in moves.items():
        place = Box(tuple(map(add, offset, index + zeros)), ones + extent[axes:])
        yield Output(box_target(name, box.info, place), held)


def joined(name: str, info: TensorInfo, boxes: Sequence[Output]) -> Output:
    """The whole tensor, from plain boxes that tile it."""
    moves = []
    for output in boxes:
        for move in output.moves:
            offset = tuple(map(add, output.target.element_offset, _place(move.target, 0).offset))
            moves.append(move._replace(target=box_window(Box(offset, move.target.extent), info.shape)))
    return Output(box_target(name, info), moves)


def permuted(whole: Output, order: Sequence[int]) -> Output:
    """A whole tensor with its axes in another order."""
    info = TensorInfo(tuple(whole.info.shape[axis] for axis in order), whole.info.dtype)
    old, new, moves = strides_of(whole.info.shape), strides_of(info.shape), []
    for move in whole.moves:
        corner, (_, extent, strides) = unravel(move.target.start, old), move.target.along(order)
        # A move may write only every other row or column.
        steps = tuple(
            stride // old[axis] * unit for stride, axis, unit in zip(strides, order, new, strict=True)
        )
        target = Window(
            sum(corner[axis] * unit for axis, unit in zip(order, new, strict=True)), extent, steps
        )
        moves.append(move._replace(source=move.source.along(order), target=target))
    return Output(box_target(whole.target.logical_tensor_id, info), moves)


def cast(whole: Output, dtype: str) -> Output:
    target = box_target(whole.target.logical_tensor_id, TensorInfo(whole.info.shape, dtype))
    return Output(target, [move._replace(casts=(*move.casts, dtype)) for move in whole.moves])


def shifted(whole: Output, amount: float) -> Output:
    """In float32, as kernels add to a norm's weight. A narrower sum would make unequal weights equal."""
    wide = cast(whole, "float64" if whole.info.dtype == "float64" else "float32")
    step = functions.spelled("add", amount)
    return wide._replace(moves=[move._replace(casts=(*move.casts, step)) for move in wide.moves])


def narrowed(move: Move, box: Box) -> Move:
    return Move(move.payload, narrow(move.source, box), narrow(move.target, box), move.casts)


def _place(window: Window, origin: int) -> Box:
    return Box(unravel(window.start - origin, window.strides), window.extent)


def _restrided(copy: Copy, payload: Payload) -> Window:
    """Plans count in C order, which a stored tensor need not be in."""
    start, extent, strides = copy.source
    if copy.fragment.flat_range:
        (step,) = payload.strides
        return Window(start * step, extent, tuple(stride * step for stride in strides))
    return Window(sum(map(mul, unravel(start, strides), payload.strides)), extent, payload.strides)
