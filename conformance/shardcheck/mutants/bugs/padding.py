"""Mistakes with padding and flat ranges."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from shardcheck.layouts.fragments import Fragment, Part, ReshardDocument, Target
from shardcheck.layouts.positions import positions
from shardcheck.mutants.bugs.plain_checks import Shard, Shards, require
from shardcheck.mutants.bugs.plain_reshard import PlainReshard
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.digests import digest_array
from shardcheck.tensors.dtypes import Array


def read_at(shard: Shard, before: tuple[int, ...]) -> Array:
    view: Array = shard.payload[Box(before, shard.record.content.extent).selector]
    return view


@bug("padding", "padding_leaked", "shifted")
class IgnoresPaddingBefore(PlainReshard):
    """Assumes that all of a box's padding follows its data."""

    def unpad(self, shard: Shard) -> Array:
        return shard.content if shard.record.flat_range else read_at(shard, (0,) * shard.payload.ndim)


@bug("padding", "padding_leaked", "shifted")
class SwapsPaddingSides(PlainReshard):
    """Skips `after` elements where it should skip `before`."""

    def unpad(self, shard: Shard) -> Array:
        return shard.content if shard.record.flat_range else read_at(shard, shard.record.padding.after)


@bug("padding", "padding_leaked", "shifted")
class UnpadsFirstAxisOnly(PlainReshard):
    """Ignores the padding ahead of every axis but the first."""

    def unpad(self, shard: Shard) -> Array:
        return read_at(shard, tuple(0 if axis else n for axis, n in enumerate(shard.record.padding.before)))


@bug("padding", "padding_leaked", "shifted")
class ReadsWithUnpaddedStrides(PlainReshard):
    """Reads a padded payload with the row length of its box."""

    def unpad(self, shard: Shard) -> Array:
        if any(shard.record.padding.before):
            return shard.content
        return shard.payload.ravel()[: shard.content.size]


@bug("padding", "other_tensor", "padding_leaked", "shifted")
class ReadsFlatBufferFromStart(PlainReshard):
    """Reads every tensor of a shared buffer from the buffer's start."""

    def unpad(self, shard: Shard) -> Array:
        return read_at(shard, (0,)) if shard.record.flat_range else shard.content


@bug("padding", "padding_not_zero")
class LeavesTargetPaddingDirty(PlainReshard):
    """Allocates a target without clearing it."""

    def pad(self, piece: Array, target: Target) -> Array:
        padded = np.ones(target.padded_shape, piece.dtype)
        padded[target.content.selector] = piece
        return padded


@bug("padding", "padding_not_zero")
class PadsByRepeatingEdge(PlainReshard):
    """Fills a target's padding with its last row, as a vocabulary is often padded."""

    def pad(self, piece: Array, target: Target) -> Array:
        if not piece.size or not piece.ndim:
            return super().pad(piece, target)
        return np.pad(piece, list(zip(target.padding.before, target.padding.after, strict=True)), "edge")


@bug("padding", "padding_leaked", "padding_not_zero")
class PassesPaddedShardThrough(PlainReshard):
    """Hands a shard over as it is when its layout matches the target's."""

    def answer(self, target: Target, shards: Shards) -> Array:
        for record, payload in shards:
            if all(
                getattr(record, f) == getattr(target, f)
                for f in ("box", "flat_range", "content", "padded_shape")
            ):
                return payload
        return super().answer(target, shards)


@bug("padding", "shifted", "padding_not_zero")
class WritesAheadOfTargetPadding(PlainReshard):
    """Puts all of a target's padding behind its data."""

    def pad(self, piece: Array, target: Target) -> Array:
        padded = np.zeros(target.padded_shape, piece.dtype)
        padded[Box.whole(piece.shape).selector] = piece
        return padded


@bug("padding", "shape_changed")
class OmitsTargetPadding(PlainReshard):
    """Returns a target's box without its padding."""

    def pad(self, piece: Array, target: Target) -> Array:
        return piece


@bug("padding", "shifted", "shard_order")
class FlatTargetIgnoresStart(PlainReshard):
    """Reads every flat target from the start of its box."""

    def cut(self, whole: Array, target: Target) -> Array:
        if target.flat_range:
            target = replace(target, flat_range=(0, target.content.size))
        return super().cut(whole, target)


@bug("padding", "shifted", "shard_order", "permuted")
class FlatTargetIgnoresBox(PlainReshard):
    """Counts a target's flat range through the whole tensor."""

    def cut(self, whole: Array, target: Target) -> Array:
        if target.flat_range:
            target = replace(target, element_offset=(0,) * whole.ndim, element_extent=whole.shape)
        return super().cut(whole, target)


@bug("padding", "permuted")
class FlatRangeInColumnOrder(PlainReshard):
    """Counts a stored flat range down the columns."""

    def places(self, part: Part) -> Array:
        if not part.flat_range or isinstance(part, Target):
            return positions(part)
        box = positions(replace(part, flat_range=(0, part.box.size))).reshape(part.element_extent)
        return box.ravel(order="F")[slice(*part.flat_range)]


@bug("padding", "unwritten")
class FlatRangeSkipsPartialRows(PlainReshard):
    """Copies only the whole rows of a stored flat range."""

    def assemble(self, shards: Shards) -> Array:
        whole = super().assemble(shards)
        for record, _ in shards:
            if record.flat_range and whole.ndim > 1 and record.box.size:
                tail = min(record.flat_range[1] % record.element_extent[-1], record.content.size)
                whole.put(positions(record)[record.content.size - tail :], np.zeros((), whole.dtype))
        return whole


@bug("padding")
class HashesPaddingToo(PlainReshard):
    """Takes a fragment's digest over its whole payload."""

    def check_digests(self, shards: Shards) -> None:
        for record, payload in shards:
            require(record.fragment_digest in (None, digest_array(payload)), "digest_mismatch")


@bug("padding")
class AcceptsUndeclaredPadding(PlainReshard):
    """Strips padding whatever its semantic says."""

    def parse(self, document: Any) -> ReshardDocument:
        for fragment in document["fragments"]:
            if fragment["padding"]["semantic"] == "none":
                fragment["padding"]["semantic"] = "producer_declared"
        return super().parse(document)


@bug("padding")
class IgnoresLocalShape(PlainReshard):
    """Never holds local_shape against the box and its padding."""

    def check_local_shape(self, fragment: Fragment) -> None:
        pass


@bug("padding")
class ClipsFlatRanges(PlainReshard):
    """Lets a flat range leave its box."""

    def check_range(self, part: Part) -> None:
        pass


@bug("padding")
class BoundsFlatRangeByTensor(PlainReshard):
    """Holds a flat range against the tensor's size, and not its box's."""

    def check_range(self, part: Part) -> None:
        require(not part.flat_range or part.flat_range[1] <= math.prod(part.global_shape), "out_of_bounds")
