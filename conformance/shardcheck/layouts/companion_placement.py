"""Applying a layout to weights, and cutting their companions with them.

A layout's pieces are boxes and not views, but `Companion.edge` says where both are cut.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.layouts.companion_rules import Attached
from shardcheck.layouts.layout import Layout
from shardcheck.layouts.placement import Piece, locally_named, place
from shardcheck.tensors.boxes import Box, Shape, TensorInfo
from shardcheck.tensors.companions import Companion, Tied


def without_companions(
    tensors: Mapping[str, TensorInfo], attached: Mapping[str, Attached]
) -> dict[str, TensorInfo]:
    """The tensors that a layout's rules are for. A companion without its weight is one of them."""
    return {
        key: info
        for key, info in tensors.items()
        if key not in attached or attached[key].weight not in tensors
    }


def place_with_companions(
    layout: Layout, tensors: Mapping[str, TensorInfo], attached: Mapping[str, Attached]
) -> list[Piece]:
    weights = without_companions(tensors, attached)
    pieces = place(layout, weights)
    keys = defaultdict(list)
    for key in (key for key in tensors if key not in weights):
        keys[attached[key].weight].append(key)
    try:
        following = [
            _following(piece, tensors[piece.tensor].shape, key, attached[key])
            for piece in (pieces if keys else ())
            for key in keys[piece.tensor]
        ]
    except Refusal as refusal:
        raise InputError(f"{layout.origin}: {refusal.message}") from refusal
    # A rank needs one copy of a companion that its several pieces of a weight have in common.
    once = {(piece.identity, None if layout.deduplicate else piece.rank): piece for piece in following[::-1]}
    return locally_named(pieces + list(once.values())[::-1], layout, tensors) if once else pieces


def _following(piece: Piece, shape: Shape, key: str, attached: Attached) -> Piece:
    companion = attached.companion
    if companion.axes == Companion.like(shape, key, companion.dtype).axes:
        buffer = piece.buffer and f"{piece.buffer}.{attached.rule.name}.{companion.dtype}"
        return replace(piece, tensor=key, buffer=buffer)
    if piece.flat_range and any(isinstance(axis, Tied) for axis in companion.axes):
        raise Refusal(f"{piece.tensor!r} is flattened, which {key!r} cannot follow")
    spans = [
        _span(piece, shape, companion, axis) if isinstance(axis, Tied) else (0, axis, 0, 0)
        for axis in companion.axes
    ]
    offset, extent, before, after = (tuple(span[n] for span in spans) for n in range(4))
    box = Box(offset, extent)
    return replace(
        piece,
        tensor=key,
        box=box,
        before=before,
        after=after,
        cut_dims=tuple(
            n for n, a in enumerate(companion.axes) if isinstance(a, Tied) and a.axis in piece.cut_dims
        ),
        shard=() if box.size else piece.shard,
        flat_range=None,
        buffer=None,
    )


def _span(piece: Piece, shape: Shape, companion: Companion, tie: Tied) -> tuple[int, int, int, int]:
    """The offset, extent and padding of one of its axes."""
    axis, weight = tie.axis, repr(piece.tensor)
    start, stop = (
        companion.edge(weight, axis, e[axis], shape[axis]) for e in (piece.box.offset, piece.box.stop)
    )
    padded = piece.before[axis] + piece.box.extent[axis] + piece.after[axis]
    before = companion.edge(weight, axis, piece.before[axis], padded)
    return start, stop - start, before, -(-padded // tie.ratio) - before - (stop - start)
