"""manifest.json in a folder of our own format. schemas/checkpoint.schema.json describes each field."""

from dataclasses import dataclass, field
from typing import Literal

from shardcheck.contract.fragments import Manifest, Size

MANIFEST_FILE = "manifest.json"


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
class FolderManifest(Manifest):
    version: Literal[1] = 1
    entries: tuple[Entry, ...] = ()
    side_files: tuple[SideFile, ...] = ()
    key_paths: dict[str, tuple[str | int, ...]] = field(default_factory=dict)
    header_metadata: dict[str, str] = field(default_factory=dict)
