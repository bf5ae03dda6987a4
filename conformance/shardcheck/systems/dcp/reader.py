"""torch.distributed.checkpoint's own folder, as torch and Megatron write it."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from shardcheck.checkpoints.files import iterations
from shardcheck.checkpoints.files.archives import ZIP_MAGIC, Archive
from shardcheck.checkpoints.files.pickles import Record, dtype_name, is_a, unpickle
from shardcheck.checkpoints.storage.files import Blob, prefetch
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes, understanding
from shardcheck.systems.dcp.flattened import Grid, true_shapes
from shardcheck.systems.dcp.patterns import Pattern
from shardcheck.tensors.boxes import Shape

_METADATA = ".metadata"
# What `use_collectives=False` writes in its place.
_RANK_METADATA = r"__\d+\.metadata"
_DATA = r"__(\d+)_\d+\.distcp"
_BATCH_RECORDS = 512
# By a record's length, extent and dtype.
_Patterns = dict[tuple[int, Shape, str], Pattern | None]


def detect(source: SourceFolder) -> bool:
    return _is_here(source) or (iterations.is_tracked(source) and iterations.latest_holds(source, _METADATA))


def _is_here(source: SourceFolder) -> bool:
    return source.is_folder and bool(_METADATA in source.names or source.matching(_DATA))


def read(source: SourceFolder) -> Inventory:
    if not _is_here(source):
        iterations.follow_tracker(source)
    builder = Builder()
    used: dict[str, int] = defaultdict(int)
    for name in [_METADATA] if _METADATA in source.names else source.matching(_RANK_METADATA) or [_METADATA]:
        file = source.file(name)
        metadata = unpickle(file.read(0, file.size), file.path)
        with understanding(file.path, "DCP's metadata"):
            for record in _add_metadata(source, builder, metadata.fields):
                used[record.file.name] += record.length
    for name in source.matching(_DATA):
        # Saving over a larger job leaves such files, and so does taking entries out of the metadata.
        if (unused := source.file(name).size - used[name]) > 0:
            message = (
                f"{source.root / name}: {unused} bytes belong to no entry of the metadata, and are ignored"
            )
            warnings.warn(message, stacklevel=1)
    return builder.finish()


def _add_metadata(source: SourceFolder, builder: Builder, metadata: dict[str, Any]) -> list[Blob]:
    """Returns the records that it uses."""
    records: dict[tuple[str, Shape | None], Blob] = {}
    for index, info in metadata["storage_data"].items():
        key = index.fields
        name, offset = key["fqn"], key.get("offset")
        records[name, None if offset is None else sizes(offset)] = _locate(source, name, info.fields)
    flattened = true_shapes(metadata)
    patterns: _Patterns = {}
    for name, entry in _prefetched(metadata["state_dict_metadata"], records):
        if is_a(entry, "BytesStorageMetadata"):
            _add_entry(builder, name, _record_of(source, records, name, None))
        else:
            _add_tensor(source, builder, name, entry.fields, records, flattened.get(name), patterns)
    for name in {name for name, _ in records} - metadata["state_dict_metadata"].keys():
        builder.extras.left_behind.append(f"the record of {name!r}, which the metadata does not describe")
    if isinstance(paths := metadata.get("planner_data"), dict):
        builder.extras.key_paths |= {name: path for name, path in paths.items() if _is_key_path(path)}
    return list(records.values())


def _prefetched(
    entries: dict[str, Any], records: dict[tuple[str, Shape | None], Blob]
) -> Iterator[tuple[str, Any]]:
    """Its items, with the frames of their records fetched a batch ahead."""
    by_name = defaultdict(list)
    for (name, _), record in records.items():
        by_name[name].append(record)
    batch, edges = [], []
    for name, entry in entries.items():
        batch.append((name, entry))
        edges += [(r.file, at) for r in by_name[name] for at in (r.start, r.start + r.length - 1)]
        if len(edges) >= 2 * _BATCH_RECORDS:
            prefetch(edges)
            yield from batch
            batch, edges = [], []
    prefetch(edges)
    yield from batch


def _locate(source: SourceFolder, name: str, info: dict[str, Any]) -> Blob:
    file = source.file(info["relative_path"])
    if transforms := info.get("transform_descriptors"):
        cause = f"the record of {name!r} went through {', '.join(transforms)}, which shardcheck cannot undo"
        raise Refusal(f"{file.path}: {cause}", "corrupt_file")
    start, length = sizes([info["offset"], info["length"]])
    return file.blob(start, length, f"the record of {name!r}")


def _record_of(
    source: SourceFolder, records: dict[tuple[str, Shape | None], Blob], name: str, offset: Shape | None
) -> Blob:
    if (name, offset) not in records:
        place = "" if offset is None else f" at {list(offset)}"
        raise Refusal(f"{source.root / _METADATA}: names no file for {name!r}{place}", "missing_tensor")
    return records[name, offset]


def _add_entry(builder: Builder, name: str, record: Blob) -> None:
    """Its bytes are kept as they are, and its CRC32s are checked if it has any."""
    if record.length >= len(ZIP_MAGIC) and record.file.read(record.start, len(ZIP_MAGIC)) == ZIP_MAGIC:
        Archive(record, f"the record of {name!r}")
    builder.extras.entries.setdefault(name, record)


def _add_tensor(
    source: SourceFolder,
    builder: Builder,
    name: str,
    entry: dict[str, Any],
    records: dict[tuple[str, Shape | None], Blob],
    true_shape: Shape | None,
    patterns: _Patterns,
) -> None:
    shape, dtype = sizes(entry["size"]), _dtype(entry["properties"])
    grid = None if true_shape is None else Grid.stored_as(name, true_shape, shape)
    if grid:
        builder.extras.flattened[name] = grid.stacked_axes
    described = (chunk.fields for chunk in entry["chunks"])
    chunks = [(sizes(chunk["offsets"]), sizes(chunk["sizes"])) for chunk in described]
    # One string for all its records.
    what = f"the record of {name!r}"
    if not chunks and 0 not in shape:
        raise Refusal(f"{source.root / _METADATA}: no chunk holds any of {name!r}", "coverage_gap")
    for offset, extent in chunks or [((0,) * len(shape), shape)]:
        if 0 in extent:
            # Records are filed by offset, so an empty chunk may have lost its own to a neighbour.
            record = records.get((name, offset))
            file = record.file if record else next(iter(source.files.values()))
            payload = Payload(file, 0, dtype, extent, (0,) * len(extent))
            offset = tuple(min(a, max(size - b, 0)) for a, b, size in zip(offset, extent, shape, strict=True))
        else:
            payload = _payload(what, _record_of(source, records, name, offset), extent, dtype, patterns)
        rank = _rank_of(payload.file.name)
        if grid:
            grid.add(builder, name, payload, offset, rank)
        else:
            builder.add(name, payload, shape=shape, offset=offset, rank=rank)


@lru_cache(maxsize=4096)
def _rank_of(file: str) -> int:
    return int(found[1]) if (found := re.fullmatch(_DATA, file)) else 0


def _payload(what: str, record: Blob, extent: Shape, dtype: str, patterns: _Patterns) -> Payload:
    key = record.length, extent, dtype
    if (pattern := patterns.get(key)) and (alike := pattern.read(record, what)):
        return alike
    archive = Archive(record, what)
    payload = archive.load()
    if not isinstance(payload, Payload):
        kind = type(payload).kind if isinstance(payload, Record) else type(payload).__name__
        raise Refusal(f"{record.file.path}: {what} is not a plain tensor, but a {kind}", "corrupt_file")
    if (payload.dtype, payload.shape) != (dtype, extent):
        cause = f"holds {payload.dtype} {list(payload.shape)}, but the metadata says {dtype} {list(extent)}"
        code = "shape_mismatch" if payload.dtype == dtype else "dtype_mismatch"
        raise Refusal(f"{record.file.path}: {what} {cause}", code)
    if not pattern:
        patterns[key] = Pattern.of(record, archive, payload)
    return payload


def _dtype(properties: Record) -> str:
    return dtype_name(properties.state[0 if isinstance(properties.state, tuple) else "dtype"])


def _is_key_path(path: object) -> bool:
    return isinstance(path, tuple) and bool(path) and all(type(key) in (str, int) for key in path)
