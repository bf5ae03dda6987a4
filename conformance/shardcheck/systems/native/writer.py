"""Our own format: one safetensors file for each rank that holds anything, and manifest.json."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import msgspec

from shardcheck.checkpoints.engine.arrangement import Arrangement, Placed
from shardcheck.checkpoints.engine.folder_plan import FilePlan, FolderPlan, Ties, Written, copy_of
from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.engine.labels import labels_of
from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.layouts.records import record
from shardcheck.systems.native.manifest import MANIFEST_FILE, Entry, FolderManifest, SideFile
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.tensorfile import make_header

_ENTRIES_FILE = "entries.bin"


def lay_out(arrangement: Arrangement, extras: Extras) -> FolderPlan:
    held: dict[str, list[Placed]] = defaultdict(list)
    for group in arrangement.groups:
        for placed in group:
            held[placed.fragment.payload_file].append(placed)
    # Each fragment has its sha256. A second one over the same bytes would take half as long again.
    files = {name: FilePlan(name, _header(name, held[name]), Hash("crc32")) for name in sorted(held)}
    groups = [
        [files[fragment.payload_file].append(Job(output, Hash("sha256"))) for _, fragment, output in group]
        for group in arrangement.groups
    ]
    manifest = FolderManifest(
        files=(),
        fragments=(),
        entries=_add_entries(files, extras),
        side_files=_add_side_files(files, extras),
        key_paths={
            name: path
            for name, path in extras.key_paths.items()
            if name in arrangement.tensors or name in extras.entries
        },
        flattened={name: axes for name, axes in extras.flattened.items() if name in arrangement.tensors},
        header_metadata=extras.header_metadata,
    )
    index = partial(_manifest_text, manifest, files, held, arrangement)
    return FolderPlan(list(files.values()), groups, [MANIFEST_FILE], index)


def _header(name: str, held: list[Placed]) -> bytes:
    payloads = {
        # The members of a flat buffer are one payload.
        piece.buffer or number: (fragment.payload_key, TensorInfo(fragment.local_shape, fragment.dtype))
        for number, (piece, fragment, _) in enumerate(held)
    }
    return make_header(name, payloads.values(), {"format": "pt"})


def _add_entries(files: dict[str, FilePlan], extras: Extras) -> tuple[Entry, ...]:
    if not extras.entries:
        return ()
    file = files[_ENTRIES_FILE] = FilePlan(_ENTRIES_FILE, hash=Hash("sha256"))
    return tuple(Entry(name, file.name, file.append_blob(b), b.length) for name, b in extras.entries.items())


def _add_side_files(files: dict[str, FilePlan], extras: Extras) -> tuple[SideFile, ...]:
    side_files = []
    for name, blob in extras.side_files.items():
        stored = name
        while stored in (*files, MANIFEST_FILE) or ".." in stored or "\\" in stored:
            stored = "side-" + stored.replace("..", "_").replace("\\", "_")
        files[stored] = copy_of(stored, blob, hashed=True)
        side_files.append(SideFile(name, stored))
    return tuple(side_files)


def _manifest_text(
    manifest: FolderManifest,
    files: Mapping[str, FilePlan],
    held: Mapping[str, list[Placed]],
    arrangement: Arrangement,
    _name: str,
    written: Mapping[str, Written],
    ties: Ties,
) -> Iterator[bytes]:
    """One fragment a line, so that it is never all in memory and grep can search it."""
    listed = [
        {"name": name, "size": file.size, written[name].hash.partition(":")[0]: written[name].hash}
        for name, file in files.items()
    ]
    fields: dict[str, Any] = msgspec.to_builtins(manifest) | {"files": listed}
    head = msgspec.json.encode({key: value for key, value in fields.items() if value})
    yield head.removesuffix(b"}") + b',"fragments":['
    labels = {name: labels_of(name, origins) for name, origins in arrangement.origins.items()}
    separator = b"\n"
    for name, pieces in held.items():
        for (piece, fragment, _), digest in zip(pieces, written[name].content_hashes, strict=True):
            facts = {"fragment_digest": digest, "shard_digest_ref": written[name].hash}
            line = {**record(fragment), **labels[piece.tensor], **ties.get(piece.tensor, {}), **facts}
            yield separator + msgspec.json.encode(line)
            separator = b",\n"
    yield b"\n]}\n"
