"""Reading one file, and knowing which file it was."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from shardcheck.contract import limits
from shardcheck.contract.arrays import to_torch
from shardcheck.contract.dtypes import Array
from shardcheck.contract.errors import Refusal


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
    try:
        before = path.stat()
        if not stat.S_ISREG(before.st_mode):
            raise Refusal("is not a regular file", "not_a_regular_file")
        if before.st_size > limits.MAX_IN_MEMORY_BYTES:
            raise Refusal(f"has more than {limits.MAX_IN_MEMORY_BYTES} bytes", "limit_exceeded")
        data = path.read_bytes()
        after = path.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise Refusal("there is no such file", "missing_file") from error
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}", "corrupt_file") from error
    if _stamp(before) != _stamp(after) or len(data) != after.st_size:
        raise Refusal("changed while it was being read", "corrupt_file")
    digest = hashlib.sha256(data).hexdigest()
    return data, FileIdentity(path.resolve(), digest, len(data), after.st_mtime_ns, after.st_ctime_ns)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Start the message of any refusal with the file or field that it is about."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{subject}: {refusal}", refusal.code) from refusal


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
