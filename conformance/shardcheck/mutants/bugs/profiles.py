"""Mistakes of converters that read one system's rank files and know no boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.request import Request
from shardcheck.kit.source import Source
from shardcheck.layouts.meshes import FlatBuffer
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.dtypes import Array


def _source(request: Request, *meshes: tuple[str, ...]) -> Source:
    if tuple(dict(request.source_layout.mesh)) not in meshes or request.statements:
        raise Unsupported("another system's layout")
    return request.read_source()


class FsdpMerger:
    """Joins the rows of the first replica group's shards."""

    def reshard(self, request: Request) -> Any:
        source = _source(request, ("fsdp",), ("ddp", "fsdp"))
        layout = source.layout
        plain = all(p.cuts in ((), (("fsdp", 0),)) and not p.on for p in layout.placements.values())
        if layout.flat_buffers or not plain or any(p.sections for p in layout.placements.values()):
            raise Unsupported("another system's layout")
        held = {(f.rank, f.logical_tensor_id): source.array(f) for f in source.fragments}
        ranks = self.ranks(layout.world_size, dict(layout.mesh)["fsdp"])
        return request.answer(
            {
                name: self.merge([held[rank, name] for rank in ranks], is_sharded=bool(placement.cuts))
                for name, placement in layout.placements.items()
            }
        )

    def ranks(self, world_size: int, shards: int) -> Sequence[int]:
        return range(shards)

    def merge(self, pieces: list[Array], is_sharded: bool) -> Array:
        return np.concatenate(pieces) if is_sharded else pieces[0]


@bug("replicas", "replicas_joined")
class ConcatenatesEveryTensor(FsdpMerger):
    """Concatenates every tensor across the ranks, replicated buffers too."""

    def merge(self, pieces: list[Array], is_sharded: bool) -> Array:
        return np.concatenate([np.atleast_1d(piece) for piece in pieces]) if pieces[1:] else pieces[0]


@bug("replicas", "replicas_joined")
class JoinsEveryReplicaGroup(FsdpMerger):
    """Reads HSDP as FSDP, and joins the shards of all ranks."""

    def ranks(self, world_size: int, shards: int) -> Sequence[int]:
        return range(world_size)


@bug("local-index", "shard_order", "reordered")
class SortsRankFilesAsText(FsdpMerger):
    """Reads rank 10 before rank 2."""

    def ranks(self, world_size: int, shards: int) -> Sequence[int]:
        return sorted(range(shards), key=str)


@bug("uneven-shards", "shard_only", "shape_changed")
class KeepsOnlyFullShards(FsdpMerger):
    """Skips a shard whose shape is not rank 0's, meaning to skip the empty ones."""

    def merge(self, pieces: list[Array], is_sharded: bool) -> Array:
        return super().merge([piece for piece in pieces if piece.shape == pieces[0].shape], is_sharded)


class ZeroMerger:
    """Cuts parameters out of the ranks' flat buffers by their shapes alone."""

    def reshard(self, request: Request) -> Any:
        source = _source(request, ("dp",))
        layout = source.layout
        if not layout.flat_buffers or any(p.cuts for p in layout.placements.values()):
            raise Unsupported("another system's layout")
        tensors = {f.logical_tensor_id: source.array(f) for f in source.fragments if not f.flat_range}
        for buffer in layout.flat_buffers:
            stored = {
                f.rank: source.array(f, padding=True)
                for f in source.fragments
                if f.logical_tensor_id in buffer.tensors
            }
            if len(stored) < layout.world_size or (not buffer.joined and buffer.align > 1):
                raise Unsupported("another system's layout")
            shapes = [source.tensors[name].shape for name in buffer.tensors]
            flat = self.unflatten(buffer, list(stored.values()), [math.prod(shape) for shape in shapes])
            tensors |= {n: np.resize(f, s) for n, f, s in zip(buffer.tensors, flat, shapes, strict=True)}
        return request.answer(tensors)

    def unflatten(self, buffer: FlatBuffer, partitions: list[Array], sizes: list[int]) -> list[Array]:
        if buffer.joined:
            return self.stage_2(partitions, sizes)
        tensors, start = [], 0
        for size in sizes:
            share = -(-size // len(partitions))
            tensors.append(np.concatenate([part[start : start + share] for part in partitions])[:size])
            start += self.step(size, len(partitions))
        return tensors

    def stage_2(self, partitions: list[Array], sizes: list[int]) -> list[Array]:
        return np.split(np.concatenate(partitions), np.cumsum(sizes))[:-1]

    def step(self, size: int, world_size: int) -> int:
        return -(-size // world_size)


@bug("padding", "padding_leaked", "other_tensor", "shifted")
class ReadsZero3AsZero2(ZeroMerger):
    """Joins the ranks' buffers end to end, although each parameter was split by itself."""

    def unflatten(self, buffer: FlatBuffer, partitions: list[Array], sizes: list[int]) -> list[Array]:
        return self.stage_2(partitions, sizes)


@bug("padding", "padding_leaked", "other_tensor", "shifted")
class StepsWithoutZero3Padding(ZeroMerger):
    """Rounds down on the way to the next parameter, and so starts inside the last."""

    def step(self, size: int, world_size: int) -> int:
        return size // world_size


@bug("padding", "padding_leaked", "other_tensor", "shifted")
class TakesZero2PaddingFromFront(ZeroMerger):
    """Drops as many elements as the group has padding, but from its start."""

    def stage_2(self, partitions: list[Array], sizes: list[int]) -> list[Array]:
        joined = np.concatenate(partitions)
        return super().stage_2([joined[len(joined) - sum(sizes) :]], sizes)
