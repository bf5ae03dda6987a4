"""Fixture cases from OBLITERATUS, which run unchanged."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.operations import REQUEST_FILE
from shardcheck.corpus.case import CASE_FILE, Case, decode_tensors, format_json, read_case_file
from shardcheck.corpus.features import derive_features
from shardcheck.layouts.fragments import Fragment, Manifest, parse
from shardcheck.tensors.digests import describe, digest_bytes, digest_json
from shardcheck.tensors.dtypes import Array

FAMILY = "obliteratus"


def load_imported(folder: Path, document: dict[str, Any]) -> list[Case]:
    """Its two checks: every tensor whole, and the manifest digest."""
    schemas.validate(document, "imported-case", folder / CASE_FILE)
    files = _payload_files(folder, document)
    tensors = _oracles(folder, document)
    request = {
        "version": 1,
        "files": [
            {"name": name, "size": len(data), "sha256": digest_bytes(data)} for name, data in files.items()
        ],
        "fragments": document["fragments"],
        "statements": [],
        "targets": [_whole(name, tensor) for name, tensor in tensors.items()],
    }
    reshard, manifest = (
        Case(
            id=f"{FAMILY}/{document['case_id']}-{operation}",
            operation=operation,
            grade="values",
            purpose=f"The {operation} check of the imported fixture {document['case_id']}.",
            features=derive_features(operation, request, files),
            inputs={**files, REQUEST_FILE: format_json({"operation": operation, **request})},
            folder=folder,
            digest=digest_json([document, request["files"]]),
        )
        for operation in ("reshard", "manifest")
    )
    return [
        replace(reshard, tensors=tensors),
        replace(manifest, facts={"manifest_digest": document["expected_manifest_digest"]}),
    ]


def _payload_files(folder: Path, document: dict[str, Any]) -> dict[str, bytes]:
    try:
        fragments = parse({"files": [], "fragments": document["fragments"]}, Manifest).fragments
    except Refusal as refusal:
        raise InputError(f"{folder / CASE_FILE}: {refusal}") from refusal
    names = sorted({fragment.payload_file for fragment in fragments})
    for name in names:
        if any(part in name for part in ("/", "\\", "..", "\0")):
            raise InputError(f"{folder / CASE_FILE}: payload_file: {name!r} is not a bare file name")
    files = {name: read_case_file(folder / name) for name in names}
    # The format has no file hashes. Without this, a damaged fixture would be blamed on the implementation.
    payloads = {name: decode_tensors(data, folder / name) for name, data in files.items()}
    for fragment in fragments:
        if not _is_intact(fragment, payloads[fragment.payload_file].get(fragment.payload_key)):
            path = folder / fragment.payload_file
            raise InputError(f"{path}: does not hold fragment {fragment.fragment_id!r}; the case is damaged")
    return files


def _is_intact(fragment: Fragment, payload: Array | None) -> bool:
    if payload is None or (payload.dtype.name, payload.shape) != (fragment.dtype, fragment.local_shape):
        return False
    return fragment.fragment_digest in (None, describe(payload[fragment.content.selector])["sha256"])


def _oracles(folder: Path, document: dict[str, Any]) -> dict[str, Array]:
    path = folder / document["oracle_file"]
    stored = decode_tensors(read_case_file(path), path)
    for oracle in document["oracles"]:
        tensor = stored.get(oracle["payload_key"])
        if tensor is None or describe(tensor) != {key: oracle[key] for key in ("dtype", "shape", "sha256")}:
            raise InputError(
                f"{path}: does not hold the oracle of {oracle['logical_tensor_id']!r}; the case is damaged"
            )
    return {oracle["logical_tensor_id"]: stored[oracle["payload_key"]] for oracle in document["oracles"]}


def _whole(name: str, tensor: Array) -> dict[str, Any]:
    zeros = [0] * tensor.ndim
    return {
        "payload_key": name,
        "rank": 0,
        "logical_tensor_id": name,
        "dtype": tensor.dtype.name,
        "global_shape": list(tensor.shape),
        "element_offset": zeros,
        "element_extent": list(tensor.shape),
        "padding": {"before": zeros, "after": zeros},
    }
