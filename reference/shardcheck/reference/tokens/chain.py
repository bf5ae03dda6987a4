"""The rules for a whole folder: the hash chain, and what no two files may share."""

import hashlib
import os
from pathlib import Path

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import read_whole
from shardcheck.contract.limits import MAX_DOCUMENT_BYTES
from shardcheck.contract.text import suggestion
from shardcheck.reference.tokens.documents import DatasetManifest, FileEntry, Sidecar, parse_document
from shardcheck.reference.tokens.files import locate, verify_shard_file
from shardcheck.reference.tokens.shards import VerifiedShard, check_shard

MANIFEST_FILE = "MANIFEST.json"


def verified_shards(folder: Path, split: str) -> list[VerifiedShard]:
    """The shards of one split, once every split is checked."""
    manifest_path = Path(os.path.realpath(folder)) / MANIFEST_FILE
    manifest = _read_manifest(manifest_path, split)
    shards = _check_splits(manifest_path, manifest)[split]
    _check_has_blocks(shards, f"{manifest_path}: splits.{split}")
    return shards


def _check_splits(path: Path, manifest: DatasetManifest) -> dict[str, list[VerifiedShard]]:
    seen, shards = _Seen(), {name: list[VerifiedShard]() for name in manifest.splits}
    for name, listed in manifest.splits.items():
        for number, entry in enumerate(listed.files):
            field = f"{path}: splits.{name}.files[{number}]"
            shard_path = locate(path.parent, entry.file, f"{field}.file")
            sidecar_path = locate(path.parent, entry.sidecar, f"{field}.sidecar")
            sidecar = _read_sidecar(sidecar_path, entry, name)
            shards[name].append(
                check_shard(verify_shard_file(shard_path, entry.sha256), sidecar, sidecar_path)
            )
            seen.add(sidecar, sidecar_path)
    return shards


def _check_has_blocks(shards: list[VerifiedShard], field: str) -> None:
    if not any(row.n_span > 1 for shard in shards for row in shard.index):
        cause = "has no blocks; one needs a sequence with two or more generated tokens"
        raise Refusal(f"{field}: {cause}", "invalid_document")


def _check_writer(manifest: DatasetManifest, path: Path) -> None:
    if errors := manifest.checks.plumbing_errors:
        raise Refusal(f"{path}: checks.plumbing_errors is {errors}, not 0", "invalid_document")


def _read_manifest(path: Path, split: str) -> DatasetManifest:
    manifest = parse_document(read_whole(path, MAX_DOCUMENT_BYTES)[0], DatasetManifest, path)
    _check_writer(manifest, path)
    if split not in manifest.splits:
        hint = suggestion(split, manifest.splits) or f"; the splits are {list(manifest.splits)}"
        raise Refusal(f"{path}: splits: has no {split!r}{hint}", "invalid_document")
    return manifest


def _read_sidecar(path: Path, entry: FileEntry, split: str) -> Sidecar:
    data = read_whole(path, MAX_DOCUMENT_BYTES)[0]
    if hashlib.sha256(data).hexdigest() != entry.sidecar_sha256:
        hint = "; were its line endings changed?" if b"\r" in data else ""
        cause = f"does not have the sidecar_sha256 that the manifest lists{hint}"
        raise Refusal(f"{path}: {cause}", "digest_mismatch")
    sidecar = parse_document(data, Sidecar, path)
    if sidecar.sha256 != entry.sha256:
        cause = f"is not the one that the manifest lists for {entry.file!r}"
        raise Refusal(f"{path}: sha256 {cause}", "digest_mismatch")
    if sidecar.split != split:
        cause = f"is {sidecar.split!r}, but the manifest lists it under {split!r}"
        raise Refusal(f"{path}: split {cause}", "invalid_document")
    return sidecar


class _Seen:
    """Where each sequence and each source document was first met."""

    def __init__(self) -> None:
        self.sidecars: dict[str | int, Path] = {}
        self.splits: dict[str | int, str] = {}

    def add(self, sidecar: Sidecar, path: Path) -> None:
        for number, entry in enumerate(sidecar.sequences):
            field = f"{path}: sequences[{number}]"
            if entry.seq_id in self.sidecars:
                cause = f"{entry.seq_id!r} is already in {self.sidecars[entry.seq_id]}"
                raise Refusal(f"{field}.seq_id: {cause}", "invalid_document")
            self.sidecars[entry.seq_id] = path
            for document in entry.source_docs:
                if (other := self.splits.setdefault(document, sidecar.split)) != sidecar.split:
                    cause = f"{document!r} is in the splits {other!r} and {sidecar.split!r}"
                    raise Refusal(f"{field}.source_docs: {cause}", "invalid_document")
