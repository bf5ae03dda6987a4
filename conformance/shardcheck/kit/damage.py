"""Damage to an input file, and doing the same to a library's own file."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardcheck.contract.errors import Unsupported

Kind = Literal[
    "missing", "directory", "link", "truncated", "extended",
    "bad_length", "bad_header", "flipped", "swapped", "stray",
]  # fmt: skip


@dataclass(frozen=True)
class Damage:
    kind: Kind
    # Whose file it is. For a stray file, whose file it is a copy of.
    rank: int
    # truncated: the share of the file that is left.
    kept: float = 1.0
    # flipped: the bytes of the piece that changed, and how many of the file's pieces have those bytes.
    # bad_length: the bytes that the file now starts with.
    content: bytes = b""
    copies: int = 1
    # swapped: the rank whose file it changed places with.
    other: int = 0

    def apply(self, files: Mapping[int, Path]) -> None:
        """`files` are the library's own, by rank. Raises `Unsupported` if they have no place for it."""
        path = _file(files, self.rank)
        data = path.read_bytes()
        match self.kind:
            case "missing":
                path.unlink()
            case "directory":
                path.unlink()
                path.mkdir()
            case "link":
                home = path.parent.with_name(f"{path.parent.name}-{path.name}")
                path.symlink_to(path.rename(home).resolve())
            case "truncated":
                path.write_bytes(data[: min(int(len(data) * self.kept), len(data) - 1)])
            case "extended":
                path.write_bytes(data + bytes(8))
            case "bad_length":
                path.write_bytes(self.content + data[len(self.content) :])
            case "bad_header":
                # In safetensors the header follows its length. Other formats start with theirs.
                start = 8 if path.suffix == ".safetensors" else 0
                path.write_bytes(data[:start] + b"?" * 8 + data[start + 8 :])
            case "flipped":
                path.write_bytes(self._flipped(data))
            case "swapped":
                other = _file(files, self.other)
                path.write_bytes(other.read_bytes())
                other.write_bytes(data)
            case "stray":
                shutil.copyfile(path, path.with_name(f"copy-{path.name}"))
        if self.kind in ("bad_length", "swapped") and path.read_bytes() == data:
            raise Unsupported("the same damage leaves the library's file as it was")

    def _flipped(self, data: bytes) -> bytes:
        # With more matches than pieces, one may be in a header, and damage there is easier to notice.
        if not 1 <= data.count(self.content) <= self.copies:
            raise Unsupported("the damaged bytes cannot be found in the library's file")
        at = data.index(self.content)
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def _file(files: Mapping[int, Path], rank: int) -> Path:
    path = files.get(rank)
    if path is None or not path.is_file() or not path.stat().st_size:
        raise Unsupported("the library stores nothing for the rank whose file is damaged")
    return path
