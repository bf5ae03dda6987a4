"""The manifest and the sidecar, typed.

msgspec stands in for the JSON Schemas, which are too slow for a real data set.
Tests hold the two to the same verdicts.
"""

from pathlib import Path
from typing import Annotated, ClassVar, TypeVar

import msgspec

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.contract.text import clean, parse_json

Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
Size = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]


class FileEntry(msgspec.Struct, frozen=True):
    file: str
    sha256: Digest
    sidecar: str
    sidecar_sha256: Digest


class Split(msgspec.Struct, frozen=True):
    files: tuple[FileEntry, ...]


class Checks(msgspec.Struct, frozen=True):
    plumbing_errors: int


class DatasetManifest(msgspec.Struct, frozen=True):
    SCHEMA: ClassVar[str] = "d2.manifest.v1"

    schema: str
    checks: Checks
    splits: dict[str, Split]


class SequenceEntry(msgspec.Struct, frozen=True):
    seq_id: str | int
    source_docs: tuple[str | int, ...]
    family: str
    length: Size = msgspec.field(name="L")
    gen_start: Size
    tokens_sha256: Digest


class Sidecar(msgspec.Struct, frozen=True):
    SCHEMA: ClassVar[str] = "d2.shard.v1"

    schema: str
    split: str
    window: Size = msgspec.field(name="W")
    slots: Size = msgspec.field(name="K")
    topk: Size
    tap_layers: Annotated[tuple[int, ...], msgspec.Meta(min_length=1)]
    hidden: Size
    noise_token: int
    sha256: Digest
    sequences: tuple[SequenceEntry, ...]


Document = TypeVar("Document", DatasetManifest, Sidecar)


def parse_document(data: bytes, kind: type[Document], path: Path) -> Document:
    with naming(path):
        document = parse_json(clean(data))
    # Another version explains every other error.
    if isinstance(document, dict) and isinstance(document.get("schema"), str):
        check_schema(document["schema"], kind.SCHEMA, f"{path}: schema")
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise Refusal(f"{path}: {error}", "invalid_document") from error


def check_schema(found: str | None, wanted: str, field: str) -> None:
    if found is None:
        raise Refusal(f"{field} is missing; it must be {wanted!r}", "invalid_document")
    if found != wanted:
        raise Refusal(f"{field} is {found!r}; only {wanted!r} is supported", "unsupported_version")
