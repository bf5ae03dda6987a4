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
    root = Path(os.path.realpath(folder))
    manifest_path = root / MANIFEST_FILE
    manifest = _read_manifest(manifest_path, split)
    seen, wanted = _Seen(), []
    for name, listed in manifest.splits.items():
        for number, entry in enumerate(listed.files):
            field = f"{manifest_path}: splits.{name}.files[{number}]"
            shard_path = locate(root, entry.file, f"{field}.file")
            sidecar_path = locate(root, entry.sidecar, f"{field}.sidecar")
            sidecar = _read_sidecar(sidecar_path, entry, name)
            shard = check_shard(verify_shard_file(shard_path, entry.sha256), sidecar, sidecar_path)
            seen.add(sidecar, sidecar_path)
            if name == split:
                wanted.append(shard)
    if not any(row.n_span > 1 for shard in wanted for row in shard.index):
        cause = "has no blocks; one needs a sequence with two or more generated tokens"
        raise Refusal(f"{manifest_path}: splits.{split}: {cause}", "invalid_document")
    return wanted


def _read_manifest(path: Path, split: str) -> DatasetManifest:
    manifest = parse_document(read_whole(path, MAX_DOCUMENT_BYTES)[0], DatasetManifest, path)
    if errors := manifest.checks.plumbing_errors:
        raise Refusal(f"{path}: checks.plumbing_errors is {errors}, not 0", "invalid_document")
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
        self._sidecars: dict[str | int, Path] = {}
        self._splits: dict[str | int, str] = {}

    def add(self, sidecar: Sidecar, path: Path) -> None:
        for number, entry in enumerate(sidecar.sequences):
            field = f"{path}: sequences[{number}]"
            if entry.seq_id in self._sidecars:
                cause = f"{entry.seq_id!r} is already in {self._sidecars[entry.seq_id]}"
                raise Refusal(f"{field}.seq_id: {cause}", "invalid_document")
            self._sidecars[entry.seq_id] = path
            for document in entry.source_docs:
                if (other := self._splits.setdefault(document, sidecar.split)) != sidecar.split:
                    cause = f"{document!r} is in the splits {other!r} and {sidecar.split!r}"
                    raise Refusal(f"{field}.source_docs: {cause}", "invalid_document")
