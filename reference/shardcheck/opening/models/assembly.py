"""From the views that a checkpoint stores, back to the model's tensors. No weight is read."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import mul, sub
from typing import NamedTuple, TypeAlias

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Move, Output, box_target, move_of
from shardcheck.contract.errors import Refusal
from shardcheck.reference.copies import Copy
from shardcheck.reference.geometry import Window, strides_of
from shardcheck.reference.tracing import Trace, trace
from shardcheck.tensors.boxes import Box, Shape, TensorInfo
from shardcheck.tensors.views import Reshape, View, Whole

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


class _Source:
    """A stored tensor, in the shape that its view's traces count in."""

    __slots__ = ("_blocks", "_checkpoint", "_shape", "dtype", "name")

    def __init__(self, checkpoint: Checkpoint, name: str, shape: Shape) -> None:
        tensor = checkpoint.tensors[name]
        self._checkpoint, self._shape, self.name, self.dtype = checkpoint, shape, name, tensor.info.dtype
        # A piece is most often one whole block, which needs no search.
        self._blocks = {each[1].box: each for each in tensor.blocks()}

    def boxes(self, bounds: Box) -> Iterator[tuple[Box, Move]]:
        """Each stored box that lies within the bounds, with a move that reads it."""
        checkpoint = self._checkpoint
        tensor = checkpoint.tensors[self.name]
        if self._shape == tensor.info.shape:
            exact = self._blocks.get(bounds)
            for box, (fragment, block) in [(bounds, exact)] if exact else tensor.index.meeting(bounds):
                window = Window(block.start, box.extent, block.strides) if exact else block.window(box)
                yield box, move_of(Copy(fragment, window, window), checkpoint.payloads[fragment.fragment_id])
            return
        whole, *others = checkpoint.whole(self.name).moves
        if others or whole.source.strides != strides_of(tensor.info.shape):
            raise _cannot_follow(checkpoint, self.name)
        strides = strides_of(self._shape)
        start = whole.source.start + sum(map(mul, bounds.offset, strides))
        yield bounds, whole._replace(source=Window(start, bounds.extent, strides))


_Piece: TypeAlias = tuple[_Source, Trace]


def assemble(checkpoint: Checkpoint, views: Mapping[str, View]) -> Assembled:
    """`views` are of tensors that it has, in their shapes. A form's pieces are either equal or disjoint."""
    result = Assembled()
    pieces: dict[str, list[_Piece]] = defaultdict(list)
    for stored, view in views.items():
        inner, left = view.of if isinstance(view, Reshape) else view, math.prod(view.shape)
        source = _Source(checkpoint, stored, inner.shape)
        for one in trace(inner):
            if not isinstance(one.origin, Whole):
                raise _cannot_follow(checkpoint, stored)
            if size := math.prod(map(len, one.taken)):
                pieces[one.origin.name].append((source, one))
                left -= size
        if left:
            result.padding[stored] = left
    # Each tensor's pieces make room for its moves.
    for name in list(pieces):
        _add_tensor(checkpoint, result, name, pieces.pop(name))
    return result


def _add_tensor(checkpoint: Checkpoint, result: Assembled, name: str, pieces: Sequence[_Piece]) -> None:
    source, one = pieces[0]
    shape, size = one.origin.shape, 0
    firsts: dict[Ranges, _Piece] = {}
    moves: list[Move] = []
    repeats = []
    for piece in pieces:
        other, one = piece
        if (first := firsts.setdefault(one.taken, piece)) is not piece:
            repeats.append((first, piece))
        elif other.dtype != source.dtype:
            listed = f"{source.dtype} in {source.name} and {other.dtype} in {other.name}"
            raise Refusal(f"{checkpoint.source.path}: the pieces of {name} are {listed}", "dtype_mismatch")
        else:
            size += math.prod(map(len, one.taken))
            moves += _moves(piece, one.taken, shape)
    if size > math.prod(shape):
        raise _cannot_follow(checkpoint, source.name)
    if size < math.prod(shape):
        result.partial.append(name)
        return
    result.tensors[name] = Output(box_target(name, TensorInfo(shape, source.dtype)), moves)
    for a, b in repeats:
        result.copies.append(Copies(name, (a[0].name, b[0].name), (_alone(a), _alone(b))))


def _alone(piece: _Piece) -> Output:
    """The piece as a tensor of its own."""
    source, one = piece
    shape = tuple(map(len, one.taken))
    target = box_target(source.name, TensorInfo(shape, source.dtype))
    return Output(target, list(_moves(piece, tuple(map(range, shape)), shape)))


def _moves(piece: _Piece, places: Ranges, shape: Shape) -> Iterator[Move]:
    """Those that put the piece at `places` in a tensor of `shape`."""
    source, one = piece
    bounds, steps = _bounds(one.at)
    for box, move in source.boxes(bounds):
        skipped = tuple(map(sub, box.offset, bounds.offset))
        if windows := _windows(move.source, skipped, steps, one.axes, places, shape):
            yield Move(move.payload, *windows, move.casts)


# Experts and layers are alike, so these two are worked out once, and their moves share windows.
@lru_cache(maxsize=4096)
def _bounds(at: Ranges) -> tuple[Box, Shape]:
    """The least box that holds these places, and their steps."""
    box = Box(tuple(each.start for each in at), tuple(each[-1] + 1 - each.start for each in at))
    return box, tuple(each.step for each in at)


@lru_cache(maxsize=4096)
def _windows(
    box: Window, skipped: Shape, steps: Shape, axes: tuple[int | None, ...], places: Ranges, shape: Shape
) -> tuple[Window, Window] | None:
    """Where a piece's elements in one stored box are read and written. It lies `skipped` into the bounds."""
    strides = strides_of(shape)
    target = sum(each.start * stride for each, stride in zip(places, strides, strict=True))
    target_steps = tuple(each.step * stride for each, stride in zip(places, strides, strict=True))
    source, extent, source_steps = box.start, [1] * len(shape), [1] * len(shape)
    for offset, step, axis, length, stride in zip(skipped, steps, axes, box.extent, box.strides, strict=True):
        # Which of the wanted positions lie in this box.
        first = -(-offset // step)
        if not (count := -(-(offset + length) // step) - first):
            return None
        source += (first * step - offset) * stride
        if axis is not None:
            extent[axis], source_steps[axis] = count, step * stride
            target += first * target_steps[axis]
    return Window(source, tuple(extent), tuple(source_steps)), Window(target, tuple(extent), target_steps)


def _cannot_follow(checkpoint: Checkpoint, stored: str) -> Refusal:
    cause = "is reshaped or cut in a way that --as-model cannot undo"
    return Refusal(f"{checkpoint.source.path}: {stored} {cause}", "shape_mismatch")
