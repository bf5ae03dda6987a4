"""Every code that a pair of artifacts, and its conditioning states, have earned."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from shardcheck.authoring.adapters import artifact_making as making
from shardcheck.authoring.adapters.peft_rules import file_codes
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.oracle import Record
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array

_ENTRY_CODES = {"shape": "shape_mismatch", "dtype": "dtype_mismatch", "sha256": "digest_mismatch"}


def audit_pair(draft: Draft) -> set[str]:
    codes, sizes = set(), draft.request["sizes"]
    fingerprints: list[Record] = []
    for role in (role for role in (*making.TYPES, "conditioning") if role in draft.request):
        if trouble := file_codes(draft, draft.request[role]):
            codes |= trouble
            continue
        data = draft.files[draft.request[role]]
        try:
            tensors = tensorfile.decode(data)
        except Refusal:
            codes.add("corrupt_file")
            continue
        metadata = tensorfile.metadata(data)
        if role == "conditioning":
            header = _parsed(metadata.get("conditioning"))
            codes |= set(_conditioning(draft, header, tensors))
            fingerprints.append(header.get("fingerprints", {}))
        else:
            manifest = _parsed(metadata.get(f"{making.PREFIX}manifest"))
            codes |= {*_header(role, metadata, manifest), *_listing(manifest, tensors)}
            codes |= set(_contents(role, tensors, sizes))
            fingerprints.append({part: manifest.get(f"{part}_fingerprint") for part in making.PARTS})
    if any(other != fingerprints[0] for other in fingerprints[1:]):
        codes.add("fingerprint_mismatch")
    return codes


def _header(role: str, metadata: Mapping[str, str], manifest: Record) -> Iterator[str]:
    header = {key.removeprefix(making.PREFIX): value for key, value in metadata.items()}
    text = header.get("manifest", "")
    if {header.get("schema_version", "1"), str(manifest.get("schema_version", 1))} != {"1"}:
        yield "unsupported_version"
    if header.get("manifest_sha256") != making.hex_digest(text.encode()):
        yield "digest_mismatch"
    wanted = {"schema": making.SCHEMA, "schema_version": "1", "artifact_type": role}
    if not (
        wanted.items() <= header.items()
        and "manifest_sha256" in header
        and _conforms(manifest, "artifact-manifest")
        and (manifest["artifact_type"], manifest["artifact_schema"]) == (role, f"{making.SCHEMA}.{role}.v1")
        and text == making.canonical(manifest)
        and _is_strict_json(manifest)
    ):
        yield "invalid_document"


def _listing(manifest: Record, tensors: Mapping[str, Array]) -> Iterator[str]:
    listed = manifest.get("tensors")
    if not isinstance(listed, dict):
        return
    if listed.keys() != tensors.keys():
        yield "missing_tensor"
    for name, actual in making.entries(tensors).items():
        if isinstance(entry := listed.get(name), dict):
            yield from (code for key, code in _ENTRY_CODES.items() if entry.get(key) != actual[key])


def _contents(role: str, tensors: Mapping[str, Array], sizes: Record) -> Iterator[str]:
    # None stands for any size but 0.
    wanted: dict[str, tuple[int | None, int | None]] = {}
    if role == "embedding":
        wanted = dict.fromkeys(
            ("weight", "frozen_initializer"), (sizes["virtual_tokens"], sizes["hidden_size"])
        )
    else:
        for name in making.module_names(sizes):
            wanted |= {
                f"{name}.down.weight": (sizes["rank"], None),
                f"{name}.up.weight": (None, sizes["rank"]),
            }
    if wanted.keys() != tensors.keys():
        yield "missing_tensor"
    for name, array in tensors.items():
        if array.dtype.name != "bfloat16":
            yield "dtype_mismatch"
        pairs = zip(wanted.get(name, ()), array.shape, strict=False)
        if array.ndim != 2 or not array.size or any(size not in (None, found) for size, found in pairs):
            yield "shape_mismatch"


def _conditioning(draft: Draft, header: Record, tensors: Mapping[str, Array]) -> Iterator[str]:
    if header.get("schema_version", 1) != 1:
        yield "unsupported_version"
    if not making.file_hashes(draft).items() <= header.items():
        yield "fingerprint_mismatch"
    if list(tensors) != ["states"]:
        yield "missing_tensor"
    if not _conforms({**header, "schema_version": 1}, "conditioning") or "schema_version" not in header:
        yield "invalid_document"
    elif (states := tensors.get("states")) is not None:
        sizes = draft.request["sizes"]
        width = header["tapped_layers"] * sizes["hidden_size"]
        if states.shape != (header["occurrences"], sizes["virtual_tokens"], width):
            yield "shape_mismatch"
        if states.dtype != np.float32:
            yield "dtype_mismatch"
        if not np.isfinite(states).all():
            yield "corrupt_file"


def _parsed(text: str | None) -> Any:
    with suppress(ValueError):
        if isinstance(document := json.loads(text or ""), dict):
            return document
    return {}


def _is_strict_json(document: Record) -> bool:
    with suppress(ValueError):
        return bool(json.dumps(document, allow_nan=False))
    return False


def _conforms(document: Record, schema: str) -> bool:
    with suppress(InputError):
        schemas.validate(document, schema, schema)
        return True
    return False
