"""safetensors as Hugging Face keeps them: one file, a model's folder, a PEFT adapter, or DCP's shards."""

import json
import re
import warnings
from collections import defaultdict
from typing import NamedTuple

from shardcheck.checkpoints.files.safetensors_files import FileHeader, read_payloads
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes, understanding
from shardcheck.contract.text import printable
from shardcheck.systems.hf import folders as hub_folders
from shardcheck.systems.hf import hub_names
from shardcheck.systems.hf.folders import series_of
from shardcheck.tensors.boxes import Shape

_WEIGHTS = r"(?!\._).*\.safetensors"
_DCP_SHARD = re.compile(r"shard-(\d+)-model-\d+-of-\d+\.safetensors")
_DCP_OFFSETS = "DCP_SHARDING_INFO"


class _Stored(NamedTuple):
    file: str
    payload: Payload
    offset: Shape


def detect(source: SourceFolder) -> bool:
    if source.is_folder:
        return bool(source.matching(_WEIGHTS) or _indexes(source))
    # A blob in the hub cache has no suffix.
    file = source.file(source.path.name)
    return bool(source.matching(_WEIGHTS)) or (file.size > 8 and file.read(8, 1) == b"{")


def read(source: SourceFolder) -> Inventory:
    builder = Builder()
    tensors: dict[str, list[_Stored]] = defaultdict(list)
    metadata = builder.extras.header_metadata
    for file, header in _headers(source).items():
        offsets = _saved_offsets(source, file, header)
        for name, payload in header.payloads.items():
            tensors[name].append(_Stored(file, payload, offsets.get(name, (0,) * len(payload.shape))))
        for key, value in header.metadata.items():
            # Where the files disagree, each one's word is kept.
            if not key.startswith("DCP_") and metadata.setdefault(key, value) != value and key != "format":
                metadata[f"{key}@{printable(file)}"] = value
    for name, pieces in tensors.items():
        _add_tensor(source, builder, name, pieces)
    if source.matching(_DCP_SHARD.pattern):
        cause = "DCP's Hugging Face shards record no whole shapes, so a missing last shard cannot be seen"
        warnings.warn(f"{source.path}: {cause}", stacklevel=1)
    return builder.finish()


def _headers(source: SourceFolder) -> dict[str, FileHeader]:
    if not source.is_folder:
        return {source.path.name: read_payloads(source.file(source.path.name))}
    adapter = [name for name in source.names if name == hub_names.ADAPTER_WEIGHTS]
    names = [name for name in source.matching(_WEIGHTS) if name not in adapter]
    chosen = _first_variant(names, _indexes(source))
    names, indexes = sorted(chosen.intersection(names)), sorted(chosen.difference(names))
    if not indexes:
        hub_folders.check_series(source, [name for name in names if not _DCP_SHARD.fullmatch(name)])
        headers = {name: read_payloads(source.file(name)) for name in names}
    else:
        headers = _indexed_headers(source, indexes)
    for name in names:
        if name not in headers:
            cause = f"it does not list {name!r}; if that is no part of the model, move it away"
            raise Refusal(f"{source.root / indexes[0]}: is stale: {cause}", "unexpected_file")
    return headers | {name: read_payloads(source.file(name)) for name in adapter}


def _indexes(source: SourceFolder) -> list[str]:
    return [name for name in source.matching(hub_folders.INDEX) if series_of(name).endswith(".safetensors")]


def _first_variant(files: list[str], indexes: list[str]) -> set[str]:
    """The plain weights and their indexes, or else those of one variant. An index may name any variant."""
    named = {series_of(name) for name in indexes if not name.endswith(".safetensors.index.json")}
    variants = {
        name: hub_folders.variant_of(name) or series_of(name) * (series_of(name) in named)
        for name in (*files, *indexes)
    }
    # Downloads often bring every variant's index, but only one variant's files.
    first = min((variants[name] for name in files or indexes), default="")
    return {name for name, variant in variants.items() if variant == first}


def _indexed_headers(source: SourceFolder, indexes: list[str]) -> dict[str, FileHeader]:
    headers: dict[str, FileHeader] = {}
    for name in indexes:
        index = hub_folders.read_index(source, name)
        listed = {file: read_payloads(source.file(file)) for file in sorted(set(index.values()))}
        hub_folders.check_index(source, name, index, {file: each.payloads for file, each in listed.items()})
        headers |= listed
    return headers


def _saved_offsets(source: SourceFolder, file: str, header: FileHeader) -> dict[str, Shape]:
    if _DCP_OFFSETS not in header.metadata:
        return {}
    with understanding(source.root / file, f"a shard with {_DCP_OFFSETS}"):
        described = json.loads(header.metadata[_DCP_OFFSETS])
        offsets = {name: sizes(described[name]["saved_offsets"]) for name in header.payloads}
        for name, offset in offsets.items():
            if len(offset) != len(header.payloads[name].shape):
                raise ValueError(f"the saved_offsets of {name!r} do not fit its shape")
    return offsets


def _add_tensor(source: SourceFolder, builder: Builder, name: str, pieces: list[_Stored]) -> None:
    shards = [_DCP_SHARD.fullmatch(piece.file) for piece in pieces]
    if shards == [None] and not any(pieces[0].offset):
        builder.add(name, pieces[0].payload, component=_component(pieces[0].file))
        return
    if len(pieces) > 1 and not all(shards):
        files = f"{pieces[0].file!r} and {pieces[1].file!r}"
        raise Refusal(f"{source.root}: {files} both hold {name!r}", "coverage_overlap")
    # An empty shard's offset may lie past the end, so it counts only where all are empty.
    telling = [piece for piece in pieces if piece.payload.nbytes] or pieces
    stops = ([a + b for a, b in zip(each.offset, each.payload.shape, strict=True)] for each in telling)
    shape = tuple(map(max, zip(*stops, strict=False)))
    for piece, shard in zip(pieces, shards, strict=True):
        builder.add(
            name,
            piece.payload,
            shape=shape,
            offset=piece.offset if piece.payload.nbytes else tuple(map(min, piece.offset, shape)),
            rank=max(int(shard[1]) - 1, 0) if shard else 0,
            component=_component(piece.file),
        )


def _component(file: str) -> str:
    return hub_names.ADAPTER_COMPONENT if file == hub_names.ADAPTER_WEIGHTS else "model"
