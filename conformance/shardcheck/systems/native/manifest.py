"""manifest.json in a folder of our own format. schemas/checkpoint.schema.json describes each field."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec

from shardcheck.layouts.fragments import Digest, Fragment, Size

MANIFEST_FILE = "manifest.json"


@dataclass(frozen=True, slots=True)
class ListedFile:
    name: str
    size: Size
    sha256: Digest | None = None
    crc32: Annotated[str, msgspec.Meta(pattern=r"\Acrc32:[0-9a-f]{8}\Z")] | None = None

    def __post_init__(self) -> None:
        if not (self.sha256 or self.crc32):
            raise ValueError("a file needs a sha256 or a crc32")


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    file: str
    offset: Size
    length: Size


@dataclass(frozen=True, slots=True)
class SideFile:
    name: str
    file: str


@dataclass(frozen=True, slots=True, kw_only=True)
class FolderManifest:
    version: Literal[1] = 1
    files: tuple[ListedFile, ...]
    fragments: tuple[Fragment, ...]
    entries: tuple[Entry, ...] = ()
    side_files: tuple[SideFile, ...] = ()
    key_paths: dict[str, tuple[str | int, ...]] = field(default_factory=dict)
    flattened: dict[str, Size] = field(default_factory=dict)
    header_metadata: dict[str, str] = field(default_factory=dict)
