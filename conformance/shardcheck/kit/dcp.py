"""Driving torch.distributed.checkpoint from one process, which plays every rank in turn."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.padding import check_size
from shardcheck.kit.source import Source
from shardcheck.layouts.fragments import Fragment, Part
from shardcheck.layouts.grouping import grouped


class HeldBox(NamedTuple):
    part: Part
    tensor: torch.Tensor

    @property
    def chunk(self) -> ChunkStorageMetadata:
        return ChunkStorageMetadata(
            torch.Size(self.part.element_offset), torch.Size(self.part.element_extent)
        )


class LocalShards(torch.Tensor):
    """One rank's boxes of a tensor, offered to DCP through the hooks that DTensor uses."""

    shards: Sequence[HeldBox]

    @classmethod
    def of(cls, shards: Sequence[HeldBox]) -> Self:
        if any(shard.part.flat_range for shard in shards):
            raise Unsupported("DCP has no flat ranges")
        if len({shard.part.global_shape for shard in shards}) > 1:
            raise Unsupported("a rank cannot give DCP two shapes for one tensor")
        shape = shards[0].part.global_shape
        check_size(shape)
        whole = torch.empty((), dtype=shards[0].tensor.dtype).expand(shape).as_subclass(cls)
        whole.shards = shards
        return whole

    def __create_write_items__(self, fqn: str, _: object) -> list[WriteItem]:
        return [
            WriteItem(
                index=MetadataIndex(fqn, shard.chunk.offsets),
                type=WriteItemType.SHARD,
                tensor_data=TensorWriteData(shard.chunk, TensorProperties(shard.tensor.dtype), self.size()),
            )
            for shard in self.shards
        ]

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        return [shard.chunk for shard in self.shards]

    def __get_tensor_shard__(self, index: MetadataIndex) -> torch.Tensor:
        # In a load, the hint tells apart boxes that start at one offset. In a save, offsets are unique.
        hinted = self.shards[index.index : index.index + 1] if index.index is not None else []
        return next(s.tensor for s in [*hinted, *self.shards] if s.chunk.offsets == index.offset)


def state_dict_of(shards: Iterable[HeldBox]) -> dict[str, Any]:
    by_tensor = grouped(shards, lambda shard: shard.part.logical_tensor_id)
    return {held[0].part.logical_tensor_id: LocalShards.of(held) for held in by_tensor}


def rank_states(source: Source, fragments: Sequence[Fragment] | None = None) -> list[dict[str, Any]]:
    """What each rank would hand to `dcp.save`: of all the source's fragments, or of these."""
    shards: list[list[HeldBox]] = [[] for _ in range(source.world_size)]
    chosen = source.fragments if fragments is None else fragments
    # DCP names a piece by its offset, so one rank cannot have two at the same one.
    for same in grouped(chosen, lambda f: (f.rank, f.logical_tensor_id, f.element_offset)):
        filled = [fragment for fragment in same if fragment.box.size] or same[:1]
        if len(filled) > 1 and not filled[0].flat_range:
            raise Unsupported("a rank cannot give DCP two boxes with one offset")
        shards[filled[0].rank].append(HeldBox(filled[0], source.tensor(filled[0])))
    return [state_dict_of(held) for held in shards]


def save(states: Sequence[dict[str, Any]], new_writer: Callable[[], FileSystemWriter]) -> None:
    """The steps of `dcp.save` with its default planner, for each rank's state dict in turn."""
    ranks = [(DefaultSavePlanner(), new_writer()) for _ in states]
    plans = []
    for rank, (planner, writer) in enumerate(ranks):
        planner.set_up_planner(states[rank], writer.storage_meta(), is_coordinator=rank == 0)
        writer.set_up_storage_writer(rank == 0, rank=rank)
        plans.append(writer.prepare_local_plan(planner.create_local_plan()))
    first_planner, first_writer = ranks[0]
    plans, metadata = first_planner.create_global_plan(plans)
    results = [
        writer.write_data(planner.finish_plan(plan), planner).wait()
        for (planner, writer), plan in zip(ranks, first_writer.prepare_global_plan(plans), strict=True)
    ]
    first_writer.finish(metadata, results)


def rank_files(source: Source, folder: Path) -> dict[int, Path]:
    return {rank: folder / f"__{rank}_0.distcp" for rank in range(source.world_size)}


def write_dcp(source: Source, folder: Path) -> None:
    """For a library that only reads the folder. The save is ours, so it must not trip over empty boxes."""
    fragments = [
        fragment
        for siblings in grouped(source.fragments, lambda f: f.logical_tensor_id)
        for fragment in [f for f in siblings if f.box.size] or siblings[:1]
    ]
    save(rank_states(source, fragments), lambda: FileSystemWriter(folder, sync_files=False))
    source.spoil(rank_files(source, folder))
