"""Shards that are put in the wrong place or order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardcheck.layouts.fragments import Part, Target
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.positions import positions
from shardcheck.mutants.bugs.plain_checks import Shard, Shards, require
from shardcheck.mutants.bugs.plain_reshard import PlainReshard
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.dtypes import Array


def laid_out(shards: Shards, order: Shards) -> Shards:
    """Gives the payloads in `order` the boxes of `shards`, taken by offset, if they are all alike."""
    if len({(s.record.content, s.record.local_shape, s.record.flat_range) for s in shards}) > 1:
        return shards
    places = sorted((shard.record for shard in shards), key=lambda record: record.element_offset)
    return [Shard(place, shard.payload) for place, shard in zip(places, order, strict=True)]


@bug("local-index", "shard_order", "reordered")
class JoinsInListOrder(PlainReshard):
    """Joins shards in the order in which the request lists them."""

    def assemble(self, shards: Shards) -> Array:
        return super().assemble(laid_out(shards, shards))


@bug("local-index", "shard_order", "reordered")
class JoinsInRankOrder(PlainReshard):
    """Joins shards by rank, which is wrong for FSDP over TP."""

    def assemble(self, shards: Shards) -> Array:
        return super().assemble(laid_out(shards, sorted(shards, key=lambda s: (s.record.rank, s.record.box))))


@bug("local-index", "shard_order", "reordered")
class SortsOffsetsAsText(PlainReshard):
    """Sorts shards by offset as text, so 10 comes before 2."""

    def assemble(self, shards: Shards) -> Array:
        return super().assemble(laid_out(shards, sorted(shards, key=lambda s: str(s.record.element_offset))))


@bug("axis-order", "shard_order", "reordered", "permuted")
class JoinsTilesByColumn(PlainReshard):
    """Walks a grid of tiles column by column."""

    def assemble(self, shards: Shards) -> Array:
        return super().assemble(laid_out(shards, sorted(shards, key=lambda s: s.record.element_offset[::-1])))


@bug("fused-order", "shard_order", "reordered")
class JoinsFusedRankByRank(PlainReshard):
    """Treats a rank's gate and up boxes as one shard, which interleaves them."""

    def assemble(self, shards: Shards) -> Array:
        if len({shard.record.rank for shard in shards}) < len(shards):
            shards = laid_out(shards, sorted(shards, key=lambda s: (s.record.rank, s.record.box)))
        return super().assemble(shards)


@bug("fused-order", "unwritten")
class KeepsLastBoxOfRank(PlainReshard):
    """Keeps one box of a tensor for each rank."""

    def assemble(self, shards: Shards) -> Array:
        return super().assemble(list({shard.record.rank: shard for shard in shards}.values()))


@bug("local-index", "shard_order", "reordered", "shifted")
class HandsOutShardsBackwards(PlainReshard):
    """Counts a target's rows from the far end."""

    def cut(self, whole: Array, target: Target) -> Array:
        if whole.ndim and not target.flat_range:
            mirrored = (whole.shape[0] - target.box.stop[0], *target.element_offset[1:])
            target = replace(target, element_offset=mirrored)
        return super().cut(whole, target)


@bug("local-index", "shard_order", "shifted")
class IgnoresTargetOffset(PlainReshard):
    """Gives every rank the start of the tensor."""

    def cut(self, whole: Array, target: Target) -> Array:
        return super().cut(whole, replace(target, element_offset=(0,) * whole.ndim))


@bug("local-index", "shard_order", "shifted")
class IgnoresInnerTargetOffsets(PlainReshard):
    """Applies a target's offset on the first axis only."""

    def cut(self, whole: Array, target: Target) -> Array:
        offset = tuple(start if axis == 0 else 0 for axis, start in enumerate(target.element_offset))
        return super().cut(whole, replace(target, element_offset=offset))


@bug("local-index", "shifted", "shard_order")
class OffsetsWrapAtOneByte(PlainReshard):
    """Keeps a target's offsets in eight bits."""

    def cut(self, whole: Array, target: Target) -> Array:
        return super().cut(
            whole, replace(target, element_offset=tuple(n % 256 for n in target.element_offset))
        )


@bug("uneven-shards", "shifted", "shard_order")
class OffsetIsIndexTimesOwnLength(PlainReshard):
    """Works out a short last target's offset from its own length."""

    def cut(self, whole: Array, target: Target) -> Array:
        if whole.ndim and target.element_extent[0]:
            rows = sorted(
                {
                    t.element_offset[0]
                    for t in self.document.targets
                    if t.logical_tensor_id == target.logical_tensor_id
                }
            )
            start = rows.index(target.element_offset[0]) * target.element_extent[0]
            if start < target.element_offset[0]:
                target = replace(target, element_offset=(start, *target.element_offset[1:]))
        return super().cut(whole, target)


@bug("uneven-shards", "unwritten")
class DropsShortTail(PlainReshard):
    """Copies only shards of the full size, as if the division had no remainder."""

    def assemble(self, shards: Shards) -> Array:
        full = max(shard.content.size for shard in shards)
        return super().assemble([shard for shard in shards if shard.content.size == full])


@bug("uneven-shards", "unwritten")
class KeysShardsByOffset(PlainReshard):
    """Keeps one shard for each offset, so an empty one can hide a real one."""

    def assemble(self, shards: Shards) -> Array:
        return super().assemble(
            list({(s.record.element_offset, s.record.flat_range): s for s in shards}.values())
        )


@bug("uneven-shards", "unwritten")
class KeepsFirstShardAtOffset(PlainReshard):
    """Skips a shard whose offset it has seen, although that one was empty."""

    def assemble(self, shards: Shards) -> Array:
        return super().assemble(
            [group[0] for group in grouped(shards, lambda s: (s.record.element_offset, s.record.flat_range))]
        )


@bug("uneven-shards")
class OmitsEmptyTargets(PlainReshard):
    """Leaves a target with no elements out of the answer."""

    def targets(self, stored: Mapping[str, Shards]) -> Sequence[Target]:
        return [target for target in self.document.targets if math.prod(target.padded_shape)]


@bug("uneven-shards", "shape_changed")
class FlattensEmptyTargets(PlainReshard):
    """Returns shape [0] for any empty target."""

    def pad(self, piece: Array, target: Target) -> Array:
        padded = super().pad(piece, target)
        return padded if padded.size else padded.ravel()


@bug("uneven-shards")
class RefusesEmptyShardAtEnd(PlainReshard):
    """Demands that every offset is less than the tensor's size."""

    def check_box(self, part: Part) -> None:
        super().check_box(part)
        require(
            all(a < b for a, b in zip(part.element_offset, part.global_shape, strict=True)), "out_of_bounds"
        )


@bug("uneven-shards", "unwritten", "shard_only")
class ReadsOneShardPerTarget(PlainReshard):
    """Fills a target from the first shard that it meets."""

    def answer(self, target: Target, shards: Shards) -> Array:
        meeting = [s for s in shards if np.intersect1d(positions(s.record), positions(target)).size]
        return super().answer(target, sorted(meeting, key=lambda s: s.record.box)[:1] or shards)


@bug("uneven-shards", "unwritten")
class DropsLastElementOfShard(PlainReshard):
    """Treats a shard's last index as its exclusive end."""

    def write(self, whole: Array, places: Array, values: Array) -> None:
        super().write(whole, places[:-1] if places.size > 1 else places, values)


@bug("uneven-shards", "unwritten")
class ZeroesScalars(PlainReshard):
    """Copies row by row, so a scalar is never copied."""

    def write(self, whole: Array, places: Array, values: Array) -> None:
        if whole.ndim:
            super().write(whole, places, values)


@bug("axis-order", "shape_changed")
class ScalarsBecomeVectors(PlainReshard):
    """Makes the answer contiguous with a call that gives a scalar one axis."""

    def pad(self, piece: Array, target: Target) -> Array:
        return np.ascontiguousarray(super().pad(piece, target))


@bug("axis-order", "shape_changed")
class SqueezesUnitAxes(PlainReshard):
    """Drops every axis of length 1."""

    def pad(self, piece: Array, target: Target) -> Array:
        return super().pad(piece, target).squeeze()


@bug("axis-order", "permuted")
class TransposesSquareShards(PlainReshard):
    """Guesses a shard's orientation from its shape, which a square does not tell."""

    def unpad(self, shard: Shard) -> Array:
        content = shard.content
        return content.T if content.ndim == 2 and content.shape[0] == content.shape[1] else content


@bug("axis-order", "permuted", "reordered", "shard_order")
class LaysShardsEndToEnd(PlainReshard):
    """Concatenates the shards' bytes and reshapes, whichever axis was cut."""

    def assemble(self, shards: Shards) -> Array:
        ordered = sorted(shards, key=lambda s: (s.record.box, s.record.flat_range or ()))
        return np.concatenate([s.content.ravel() for s in ordered]).reshape(shards[0].record.global_shape)


@bug("non-contiguous", "permuted")
class ReadsFortranOrder(PlainReshard):
    """Takes a payload's bytes to be in column-major order."""

    def unpad(self, shard: Shard) -> Array:
        return shard.content.reshape(-1).reshape(shard.content.shape, order="F")


@bug("non-contiguous", "permuted")
class WritesFortranOrder(PlainReshard):
    """Saves a column-major answer's memory as if it were in C order."""

    def cut(self, whole: Array, target: Target) -> Array:
        piece = super().cut(whole, target)
        return piece.ravel(order="F").reshape(piece.shape)


@bug("non-contiguous", "shifted", "permuted")
class SavesViewWithoutStrides(PlainReshard):
    """Saves a column slice as the run of memory that starts where it does."""

    def cut(self, whole: Array, target: Target) -> Array:
        places = positions(target)
        run: Array = whole.take(places[:1] + np.arange(places.size))
        return run.reshape(target.content.extent)
