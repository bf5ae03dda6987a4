"""Reading one file, and knowing which file it was."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from shardcheck.contract.files import read_whole
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.dtypes import Array


@dataclass(frozen=True)
class FileIdentity:
    """A file as it was when it was read. The hash is bare hex."""

    path: Path
    sha256: str
    size: int
    mtime_ns: int
    ctime_ns: int


class FrozenTensors(Mapping[str, torch.Tensor]):
    """torch has no read-only tensors, so each look-up gives a copy."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)

    def __getitem__(self, name: str) -> torch.Tensor:
        return to_torch(self._arrays[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def read_file(path: Path) -> tuple[bytes, FileIdentity]:
    """Follows links, of which the Hugging Face cache is made. The hash is of the very bytes returned."""
    data, stamp = read_whole(path)
    digest = hashlib.sha256(data).hexdigest()
    return data, FileIdentity(path.resolve(), digest, len(data), stamp.mtime_ns, stamp.ctime_ns)
