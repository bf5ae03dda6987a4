"""A torch.distributed.checkpoint folder. It has only plain boxes, and one copy of each."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from shardcheck.checkpoints.engine.arrangement import Arrangement
from shardcheck.checkpoints.engine.folder_plan import FilePlan, FolderPlan, add_side_files
from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.checkpoints.tensors.outputs import Output, box_target, plain_boxes, unstacked
from shardcheck.systems.dcp.flattened import Grid, mcore_data
from shardcheck.systems.dcp.record_frames import frame
from shardcheck.tensors.boxes import Box, TensorInfo

_METADATA = ".metadata"


class _Record(NamedTuple):
    name: str
    # None for an entry that is not a tensor.
    box: Box | None
    file: str
    start: int
    length: int


def lay_out(arrangement: Arrangement, extras: Extras) -> FolderPlan:
    files: dict[int, FilePlan] = {}
    records: list[_Record] = []
    chunks = list(_chunks(arrangement, extras))
    grids = _grids(arrangement, extras, chunks)

    def file_of(rank: int) -> FilePlan:
        if rank not in files:
            files[rank] = FilePlan(f"__{rank}_0.distcp")
            files[rank].framing = partial(_framing, files[rank], grids)
        return files[rank]

    groups = [[_append(file_of(rank), output, grids, records) for rank, output in group] for group in chunks]
    entries = {name: blob for name, blob in extras.entries.items() if name not in arrangement.tensors}
    for name, blob in entries.items():
        records.append(_Record(name, None, file_of(0).name, file_of(0).append_blob(blob), blob.length))
    plan = FolderPlan(
        files=[files[rank] for rank in sorted(files)],
        groups=groups,
        index_names=[_METADATA],
        index=lambda *_: [_metadata(arrangement.tensors, records, grids, extras)],
        left_behind=[
            f"the entry {n!r}, whose name a tensor took" for n in extras.entries if n not in entries
        ],
    )
    add_side_files(plan, extras)
    return plan


def _chunks(arrangement: Arrangement, extras: Extras) -> Iterator[list[tuple[int, Output]]]:
    """Groups of boxes, each with its rank."""
    for group in arrangement.groups:
        firsts = [placed for placed in group if not placed.fragment.replica.member_index]
        boxes = [(piece.rank, box) for piece, _, output in firsts for box in plain_boxes(output)]
        if boxes:
            axes = extras.flattened.get(firsts[0].piece.tensor, 0)
            yield [(rank, part) for rank, box in boxes for part in unstacked(box, axes)] if axes else boxes
    for name, info in arrangement.tensors.items():
        if 0 in info.shape:
            yield [(0, Output(box_target(name, info), []))]


def _grids(
    arrangement: Arrangement, extras: Extras, chunks: list[list[tuple[int, Output]]]
) -> dict[str, Grid]:
    """Megatron loads a tensor that it saved flattened only if it is flattened still."""
    boxes = defaultdict(list)
    for _, (target, _) in (chunk for group in chunks for chunk in group):
        if target.logical_tensor_id in extras.flattened and target.box.size:
            boxes[target.logical_tensor_id].append(target.box)
    return {name: Grid.of_boxes(name, arrangement.tensors[name].shape, held) for name, held in boxes.items()}


def _append(file: FilePlan, output: Output, grids: Mapping[str, Grid], records: list[_Record]) -> Job:
    head, tail = frame(_stored(output, grids), 0)
    start = file.size
    file.size += len(head)
    job = file.append(Job(output, Hash("crc32")))
    file.size += len(tail)
    records.append(
        _Record(output.target.logical_tensor_id, _box(output, grids), file.name, start, file.size - start)
    )
    return job


def _framing(file: FilePlan, grids: Mapping[str, Grid]) -> Iterator[tuple[int, bytes]]:
    for job in file.jobs:
        assert job.content_hash
        head, tail = frame(_stored(job.output, grids), job.content_hash.crc32)
        yield job.start - len(head), head
        yield job.start + job.nbytes, tail


def _box(output: Output, grids: Mapping[str, Grid]) -> Box:
    grid = grids.get(output.target.logical_tensor_id)
    return grid.stored_box(output.target.box) if grid else output.target.box


def _stored(output: Output, grids: Mapping[str, Grid]) -> TensorInfo:
    return TensorInfo(_box(output, grids).extent, output.target.dtype)


def _metadata(
    tensors: Mapping[str, TensorInfo], records: list[_Record], grids: Mapping[str, Grid], extras: Extras
) -> bytes:
    """With torch's own classes, so that it is what this version of torch writes."""
    import torch
    from torch.distributed.checkpoint import filesystem, metadata

    described: dict[str, Any] = {
        name: metadata.TensorStorageMetadata(
            metadata.TensorProperties(getattr(torch, dtype)),
            torch.Size(grids[name].stored_shape if name in grids else shape),
            [],
        )
        for name, (shape, dtype) in tensors.items()
    }
    storage = {}
    for name, box, file, start, length in records:
        if box is None:
            described[name], index = metadata.BytesStorageMetadata(), metadata.MetadataIndex(name)
        else:
            index = metadata.MetadataIndex(name, box.offset, len(described[name].chunks))
            described[name].chunks.append(metadata.ChunkStorageMetadata(*map(torch.Size, box)))
        storage[index] = filesystem._StorageInfo(file, start, length)
    key_paths = {name: extras.key_paths.get(name, (name,)) for name in described}
    result = metadata.Metadata(described, key_paths, storage, metadata.StorageMeta())
    result.version = filesystem.CURRENT_DCP_VERSION
    if grids:
        vars(result)["mcore_data"] = mcore_data(grids)
    return pickle.dumps(result)
