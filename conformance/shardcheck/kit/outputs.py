"""Reading what a converter wrote."""

import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from shardcheck.contract.errors import BadOutput as BadOutput
from shardcheck.contract.text import load_json
from shardcheck.kit.padding import unwritten
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_torch

# A folder's weights are the files of the first pattern that has any: training_args.bin is not among them.
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "*.pt", "*.pth", "*.bin")


def read_output(path: str | os.PathLike[str]) -> dict[str, torch.Tensor]:
    """Every tensor of a safetensors or `torch.save` file, a folder of those, or a DCP folder, by name."""
    path = Path(path)
    if not path.exists():
        raise BadOutput(f"{path}: the converter wrote nothing here")
    if not path.is_dir():
        return _read(path)
    if (path / ".metadata").exists():
        return _read(path)
    files = next(filter(None, (sorted(path.glob(pattern)) for pattern in _WEIGHTS)), None)
    if files is None:
        raise BadOutput(f"{path}: holds no .metadata and none of {', '.join(_WEIGHTS)}")
    tensors, homes = {}, dict[str, str]()
    for file in files:
        for name, tensor in _read(file).items():
            if homes.setdefault(name, file.name) != file.name:
                raise BadOutput(f"{path}: {name!r} is in both {homes[name]} and {file.name}")
            tensors[name] = tensor
    for index in path.glob(f"*{files[0].suffix}.index.json"):
        _check_index(index, homes)
    return tensors


def _read(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.is_dir():
            return _read_dcp(path)
        if path.suffix == ".safetensors":
            return {name: to_torch(array) for name, array in tensorfile.decode(path.read_bytes()).items()}
        named = list(_flattened(torch.load(path, map_location="cpu", weights_only=True)))
    except (KeyboardInterrupt, SystemExit):
        raise
    # A Refusal from the decoder would be credited to the converter, and DCP raises a BaseException.
    except BaseException as error:
        raise BadOutput(f"{path}: cannot be read: {error}") from error
    if len(dict(named)) < len(named):
        raise BadOutput(f"{path}: two tensors have one name once nested keys are joined with dots")
    if name := next((name for name, tensor in named if hasattr(tensor, "to_local")), None):
        raise BadOutput(f"{path}: {name!r} is still a DTensor")
    return dict(named)


def _flattened(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield ".".join(keys), value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(item, (*keys, str(key)))


def _read_dcp(folder: Path) -> dict[str, torch.Tensor]:
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.metadata import TensorStorageMetadata
    from torch.distributed.checkpoint.state_dict_loader import load

    state: dict[str, Any] = {}
    for name, stored in FileSystemReader(folder).read_metadata().state_dict_metadata.items():
        if isinstance(stored, TensorStorageMetadata):
            if sum(chunk.sizes.numel() for chunk in stored.chunks) != stored.size.numel():
                raise ValueError(f"the chunks of {name!r} do not add up to it")
            dtype = str(stored.properties.dtype).removeprefix("torch.")
            state[name] = to_torch(unwritten(tuple(stored.size), dtype))
    with warnings.catch_warnings(action="ignore"):
        load(state, storage_reader=FileSystemReader(folder), no_dist=True)
    return state


def _check_index(index: Path, homes: Mapping[str, str]) -> None:
    """Loaders go by the index, so a tensor that it misplaces is as good as lost."""
    document = load_json(index)
    listed = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(listed, dict):
        raise BadOutput(f"{index}: has no weight_map")
    for name in sorted({*listed, *homes}):
        if listed.get(name) != homes.get(name):
            said, found = listed.get(name, "no file"), homes.get(name, "no file")
            raise BadOutput(f"{index}: weight_map puts {name!r} in {said}, but it is in {found}")
