"""The manifest that an artifact carries in its safetensors metadata."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.contract.text import parse_json
from shardcheck.layouts.fragments import Size, parse

SCHEMA = "ai-toolkit.trigger-binding-artifact"
TYPES = ("embedding", "te_adapter")
_PREFIX = "trigger_binding."
_HEADER_KEYS = ("schema", "schema_version", "artifact_type", "manifest", "manifest_sha256")
_FINGERPRINT_KEYS = ("phase_fingerprint", "source_fingerprint", "config_fingerprint")
_KEYS = ("schema", "schema_version", "artifact_type", "artifact_schema", *_FINGERPRINT_KEYS, "tensors")


@dataclass(frozen=True)
class Fingerprints:
    """Components are compatible when theirs are equal."""

    phase: str
    source: str
    config: str


@dataclass(frozen=True)
class TensorEntry:
    shape: tuple[Size, ...]
    dtype: str
    sha256: str


@dataclass(frozen=True)
class ArtifactManifest:
    """Read-only all the way down: in `extra`, arrays are tuples and objects are read-only mappings."""

    schema: str
    schema_version: int
    artifact_type: str
    artifact_schema: str
    fingerprints: Fingerprints
    tensors: Mapping[str, TensorEntry]
    extra: Any


def read_manifest(metadata: Mapping[str, str]) -> ArtifactManifest:
    header = header_of(metadata)
    check_header(header)
    check_manifest_hash(header)
    with naming(f"{_PREFIX}manifest"):
        document = parse_json(header["manifest"].encode())
        check_canonical(header["manifest"], document)
        check_keys(document, _KEYS, optional=("extra",))
        check_agreement(document, header)
        for key in _FINGERPRINT_KEYS:
            check_digest(key, document[key])
        if not isinstance(document["tensors"], dict):
            raise Refusal("tensors must be an object", "invalid_document")
        return ArtifactManifest(
            schema=SCHEMA,
            schema_version=1,
            artifact_type=header["artifact_type"],
            artifact_schema=document["artifact_schema"],
            fingerprints=Fingerprints(*(document[key] for key in _FINGERPRINT_KEYS)),
            tensors=MappingProxyType({name: _entry(name, e) for name, e in document["tensors"].items()}),
            extra=_frozen(document.get("extra")),
        )


def header_of(metadata: Mapping[str, str]) -> dict[str, str]:
    for key in _HEADER_KEYS:
        if _PREFIX + key not in metadata:
            raise Refusal(f"the metadata has no {_PREFIX}{key}", "invalid_document")
    return {key: metadata[_PREFIX + key] for key in _HEADER_KEYS}


def check_header(header: Mapping[str, str]) -> None:
    for key, allowed, code in (
        ("schema", (SCHEMA,), "invalid_document"),
        ("schema_version", ("1",), "unsupported_version"),
        ("artifact_type", TYPES, "invalid_document"),
    ):
        if header[key] not in allowed:
            raise Refusal(f"{_PREFIX}{key} is {header[key]!r}, not {' or '.join(map(repr, allowed))}", code)


def check_manifest_hash(header: Mapping[str, str]) -> None:
    if hashlib.sha256(header["manifest"].encode()).hexdigest() != header["manifest_sha256"]:
        raise Refusal(f"the manifest does not have its {_PREFIX}manifest_sha256", "digest_mismatch")


def check_canonical(text: str, document: object) -> None:
    try:
        canonical = json.dumps(
            document, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
        )
    except ValueError as error:
        raise Refusal("holds NaN or an infinity", "invalid_document") from error
    if text != canonical:
        raise Refusal("is not canonical: sorted keys, no spaces, non-ASCII unescaped", "invalid_document")


def check_keys(document: object, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> None:
    if not isinstance(document, dict):
        raise Refusal("must be an object", "invalid_document")
    if missing := [key for key in required if key not in document]:
        raise Refusal(f"lacks {', '.join(missing)}", "invalid_document")
    if unknown := document.keys() - {*required, *optional}:
        raise Refusal(f"has the unknown key {min(unknown)!r}", "invalid_document")


def check_agreement(document: Mapping[str, Any], header: Mapping[str, str]) -> None:
    said = {**document, "schema_version": str(document["schema_version"])}
    wanted = {**header, "artifact_schema": f"{header['schema']}.{header['artifact_type']}.v1"}
    for key in ("schema", "schema_version", "artifact_type", "artifact_schema"):
        if said[key] != wanted[key]:
            message = f"{key} is {document[key]!r}, but by the metadata it is {wanted[key]!r}"
            raise Refusal(message, "invalid_document")


def check_digest(key: str, value: object) -> None:
    if not isinstance(value, str) or not re.fullmatch("[0-9a-f]{64}", value):
        raise Refusal(f"{key} is {value!r}, not 64 lowercase hex digits", "invalid_document")


def _entry(name: str, entry: Any) -> TensorEntry:
    with naming(f"tensors[{name!r}]"):
        check_keys(entry, ("shape", "dtype", "sha256"))
        check_digest("sha256", entry["sha256"])
        return parse(entry, TensorEntry)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return MappingProxyType({key: _frozen(item) for key, item in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
