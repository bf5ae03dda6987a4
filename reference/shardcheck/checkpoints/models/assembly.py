"""From the views that a checkpoint stores, back to the model's tensors. No weight is read."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Move, Output, box_target, move_of
from shardcheck.contract.boxes import Box, Shape, TensorInfo
from shardcheck.contract.errors import Refusal
from shardcheck.contract.models.views import Reshape, View, Whole
from shardcheck.reference.geometry import Window, strides_of
from shardcheck.reference.models.tracing import Trace, trace
from shardcheck.reference.planning import Copy

Ranges = tuple[range, ...]


class Copies(NamedTuple):
    """Two stored tensors that hold the same piece of one of the model's, and so must agree there."""

    of: str
    names: tuple[str, str]
    pieces: tuple[Output, Output]


@dataclass
class Assembled:
    tensors: dict[str, Output] = field(default_factory=dict)
    copies: list[Copies] = field(default_factory=list)
    # The model's tensors of which only a part is stored.
    partial: list[str] = field(default_factory=list)
    # How many elements of each stored tensor are no part of the model.
    padding: dict[str, int] = field(default_factory=dict)


class _Piece(NamedTuple):
    stored: str
    # The shape that `trace.at` counts in.
    shape: Shape
    trace: Trace


def assemble(checkpoint: Checkpoint, views: Mapping[str, View]) -> Assembled:
    """`views` are of tensors that it has, in their shapes. A form's pieces are either equal or disjoint."""
    result = Assembled()
    pieces: dict[str, dict[Ranges, list[_Piece]]] = defaultdict(dict)
    for stored, view in views.items():
        inner, left = view.of if isinstance(view, Reshape) else view, math.prod(view.shape)
        for one in trace(inner):
            if not isinstance(one.origin, Whole):
                raise _cannot_follow(checkpoint, stored)
            if size := math.prod(map(len, one.taken)):
                pieces[one.origin.name].setdefault(one.taken, []).append(_Piece(stored, inner.shape, one))
                left -= size
        if left:
            result.padding[stored] = left
    for name, places in pieces.items():
        firsts = [first for first, *_ in places.values()]
        shape = firsts[0].trace.origin.shape
        info = TensorInfo(shape, _dtype(checkpoint, name, firsts))
        if (size := sum(math.prod(map(len, taken)) for taken in places)) > math.prod(shape):
            raise _cannot_follow(checkpoint, firsts[0].stored)
        if size < math.prod(shape):
            result.partial.append(name)
            continue
        moves = [move for each in firsts for move in _moves(checkpoint, each, each.trace.taken, shape)]
        result.tensors[name] = Output(box_target(name, info), moves)
        result.copies += [
            Copies(name, (first.stored, other.stored), (_alone(checkpoint, first), _alone(checkpoint, other)))
            for first, *others in places.values()
            for other in others
        ]
    return result


def _dtype(checkpoint: Checkpoint, name: str, pieces: Sequence[_Piece]) -> str:
    dtypes = {checkpoint.tensors[piece.stored].info.dtype: piece.stored for piece in pieces}
    if len(dtypes) > 1:
        listed = " and ".join(f"{dtype} in {stored}" for dtype, stored in dtypes.items())
        raise Refusal(f"{checkpoint.source.path}: the pieces of {name} are {listed}", "dtype_mismatch")
    return next(iter(dtypes))


def _alone(checkpoint: Checkpoint, piece: _Piece) -> Output:
    """The piece as a tensor of its own."""
    shape = tuple(map(len, piece.trace.taken))
    target = box_target(piece.stored, TensorInfo(shape, checkpoint.tensors[piece.stored].info.dtype))
    return Output(target, list(_moves(checkpoint, piece, tuple(map(range, shape)), shape)))


def _moves(checkpoint: Checkpoint, piece: _Piece, places: Ranges, shape: Shape) -> Iterator[Move]:
    """Those that put the piece at `places` in a tensor of `shape`."""
    at, axes, strides = piece.trace.at, piece.trace.axes, strides_of(shape)
    origin = sum([each.start * stride for each, stride in zip(places, strides, strict=True)])
    steps = tuple([each.step * stride for each, stride in zip(places, strides, strict=True)])
    for box, move in _stored_boxes(checkpoint, piece):
        source, target, extent, source_steps = move.source.start, origin, [1] * len(shape), [1] * len(shape)
        for wanted, axis, offset, length, stride in zip(at, axes, *box, move.source.strides, strict=True):
            # Which of the wanted positions lie in this box.
            first = -((wanted.start - offset) // wanted.step)
            count = -((wanted.start - offset - length) // wanted.step) - first
            if not count:
                break
            source += (wanted[first] - offset) * stride
            if axis is not None:
                extent[axis], source_steps[axis] = count, wanted.step * stride
                target += first * steps[axis]
        else:
            lengths = tuple(extent)
            windows = Window(source, lengths, tuple(source_steps)), Window(target, lengths, steps)
            yield Move(move.payload, *windows, move.casts)


def _stored_boxes(checkpoint: Checkpoint, piece: _Piece) -> Iterator[tuple[Box, Move]]:
    """Each stored box that lies within the piece's bounds, with a move that reads it."""
    tensor, at = checkpoint.tensors[piece.stored], piece.trace.at
    bounds = Box(tuple([each.start for each in at]), tuple([each[-1] + 1 - each.start for each in at]))
    if piece.shape == tensor.info.shape:
        for box, (fragment, block) in tensor.index.meeting(bounds):
            window = block.window(box)
            yield box, move_of(Copy(fragment, window, window), checkpoint.payloads[fragment.fragment_id])
        return
    whole, *others = checkpoint.whole(piece.stored).moves
    if others or whole.source.strides != strides_of(tensor.info.shape):
        raise _cannot_follow(checkpoint, piece.stored)
    strides = strides_of(piece.shape)
    start = whole.source.start + sum(a * b for a, b in zip(bounds.offset, strides, strict=True))
    yield bounds, whole._replace(source=Window(start, bounds.extent, strides))


def _cannot_follow(checkpoint: Checkpoint, stored: str) -> Refusal:
    cause = "is reshaped or cut in a way that --as-model cannot undo"
    return Refusal(f"{checkpoint.source.path}: {stored} {cause}", "shape_mismatch")
