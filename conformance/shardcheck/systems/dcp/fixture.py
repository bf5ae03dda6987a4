"""A torch.distributed.checkpoint folder: a `torch.save` record for each box, and `.metadata` to find them."""

import pickle
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures import adapter, pickled
from shardcheck.fixtures.saving import Found, Saved, read_arrays, tensor_saved, torch_saved
from shardcheck.forms.conversion import Side
from shardcheck.forms.optimizer import hyperparameters, parameter_groups


def write(saved: Saved) -> dict[str, bytes]:
    nesting: dict[str, tuple[str | int, ...]] = {key: _path(key) for key in saved.whole}
    objects = {}
    groups = parameter_groups(saved.side.model) if saved.side.form.settings["optimizer"] else []
    for number, group in enumerate(groups):
        names = [name for name in group if f"model.{name}" in saved.whole]
        for entry, value in {**hyperparameters(number), "params": names}.items():
            key = f"optimizer.param_groups.{number}.{entry}"
            nesting[key], objects[key] = ("optimizer", "param_groups", number, entry), value
    return {**dcp_files(saved, nesting, objects), **saved.side_files, **adapter.config_file(saved.side.model)}


def _path(key: str) -> tuple[str, ...]:
    if key.startswith("optimizer."):
        return "optimizer", "state", *key.removeprefix("optimizer.state.").rsplit(".", 1)
    return tuple(key.split(".", 1))


def dcp_files(
    saved: Saved, nesting: Mapping[str, Any] | None, objects: Mapping[str, object] | None = None
) -> dict[str, bytes]:
    """`nesting` has each key's path in the state dict, and `objects` the entries that are not tensors.

    DCP's own planners take many times as long over so many small boxes.
    """
    import torch
    from torch.distributed.checkpoint import metadata as dcp
    from torch.distributed.checkpoint.filesystem import _StorageInfo

    contents: dict[int, bytearray] = defaultdict(bytearray, {n: bytearray() for n in range(len(saved.ranks))})
    places, entries = {}, dict[str, Any]()

    def record(rank: int, index: dcp.MetadataIndex, data: bytes) -> None:
        places[index] = _StorageInfo(_file(rank), len(contents[rank]), len(data))
        contents[rank] += data

    for key, array in saved.whole.items():
        chunks = []
        for number, (rank, box) in enumerate(saved.side.holding.boxes[key]):
            chunks.append(dcp.ChunkStorageMetadata(torch.Size(box.offset), torch.Size(box.extent)))
            record(rank, dcp.MetadataIndex(key, box.offset, number), tensor_saved(array[box.selector]))
        properties = dcp.TensorProperties(getattr(torch, array.dtype.name))
        entries[key] = dcp.TensorStorageMetadata(properties, torch.Size(array.shape), chunks)
    # Megatron has one value under hundreds of keys.
    archives: dict[int, bytes] = {}
    for key, value in (objects or {}).items():
        if id(value) not in archives:
            archives[id(value)] = torch_saved(value)
        record(0, dcp.MetadataIndex(key), archives[id(value)])
        entries[key] = dcp.BytesStorageMetadata()
    metadata = dcp.Metadata(entries, nesting, places, dcp.StorageMeta(), version="1.0.0")
    files = {_file(rank): bytes(data) for rank, data in contents.items() if rank not in saved.lost_ranks}
    return files | {".metadata": pickle.dumps(metadata)}


def read(path: Path, side: Side) -> Found:
    if not (path / ".metadata").is_file():
        raise BadOutput(f"{path}: has no .metadata, so it is no DCP folder")
    return Found(read_arrays(path))


def entry_of(path: Path, key: str) -> Any:
    """One that is not a tensor, in a folder that `read` has read. Raises `KeyError` if there is none."""
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.metadata import MetadataIndex

    place = FileSystemReader(path).read_metadata().storage_data[MetadataIndex(key)]
    file = path / place.relative_path
    return pickled.load(file, file.read_bytes()[place.offset : place.offset + place.length])


def _file(rank: int) -> str:
    return f"__{rank}_0.distcp"
