"""Finding the files of a data set, and reading rows of a shard without loading it."""

import hashlib
import json
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np
import safetensors

from shardcheck.contract import limits
from shardcheck.contract.dtypes import FROM_SAFETENSORS, NUMPY, Array
from shardcheck.contract.errors import Refusal


@dataclass(frozen=True, slots=True)
class StoredTensor:
    dtype: str
    shape: tuple[int, ...]
    # Of its first byte in the file.
    offset: int

    def rows(self, stream: BufferedReader, start: int, count: int) -> Array:
        rows = np.empty((count, *self.shape[1:]), NUMPY[self.dtype])
        stream.seek(self.offset + start * math.prod(self.shape[1:]) * rows.itemsize)
        if stream.readinto(rows.reshape(-1).view(np.uint8).data) != rows.nbytes:
            raise Refusal(f"{stream.name}: was cut short while it was read", "corrupt_file")
        return rows


@dataclass(frozen=True)
class ShardFile:
    """A verified safetensors file. It holds nothing open, so it survives both fork and pickling."""

    path: Path
    metadata: dict[str, str]
    tensors: dict[str, StoredTensor]
    identity: tuple[int, ...]

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """What is read is only good once the block has ended without a refusal."""
        with _opened(self.path) as stream:
            yield stream
            if _identity(stream) != self.identity:
                raise Refusal(f"{self.path}: has changed since its hash was checked", "digest_mismatch")


def locate(root: Path, name: str, field: str) -> Path:
    """`root` has no links in it."""
    if name and "\\" not in name and "\0" not in name and not Path(name).is_absolute():
        try:
            path = Path(os.path.realpath(root / name))
        except ValueError as error:
            raise Refusal(f"{field}: {name!r} cannot be a file's name", "unsafe_path") from error
        if path.is_relative_to(root):
            return path
    raise Refusal(f"{field}: {name!r} is not a relative path to a file inside the folder", "unsafe_path")


def read_whole(path: Path) -> bytes:
    with _opened(path) as stream:
        if os.fstat(stream.fileno()).st_size > limits.MAX_DOCUMENT_BYTES:
            raise Refusal(f"{path}: has more than {limits.MAX_DOCUMENT_BYTES} bytes", "limit_exceeded")
        return stream.read()


def verify_shard_file(path: Path, sha256: str) -> ShardFile:
    with _opened(path) as stream:
        identity = _identity(stream)
        if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
            raise Refusal(f"{path}: does not have the sha256 that the manifest lists", "digest_mismatch")
        # The library checks the header, but does not tell where a tensor starts.
        try:
            with safetensors.safe_open(path, "np") as checked:
                metadata = checked.metadata() or {}
        except safetensors.SafetensorError as error:
            raise Refusal(f"{path}: is not a whole safetensors file: {error}", "corrupt_file") from error
        return ShardFile(path, metadata, _stored_tensors(stream), identity)


def _stored_tensors(stream: BufferedReader) -> dict[str, StoredTensor]:
    stream.seek(0)
    header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
    return {
        name: StoredTensor(
            FROM_SAFETENSORS.get(entry["dtype"], entry["dtype"]),
            tuple(entry["shape"]),
            stream.tell() + entry["data_offsets"][0],
        )
        for name, entry in header.items()
        if name != "__metadata__"
    }


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    try:
        # Opening a FIFO would hang.
        if not stat.S_ISREG(path.stat().st_mode):
            raise Refusal(f"{path}: is not a regular file", "not_a_regular_file")
        with path.open("rb") as stream:
            yield stream
    except (FileNotFoundError, NotADirectoryError) as error:
        raise Refusal(f"{path}: no such file", "missing_file") from error
    except OSError as error:
        raise Refusal(f"{path}: cannot be read: {error.strerror or error}", "corrupt_file") from error


def _identity(stream: BufferedReader) -> tuple[int, ...]:
    status = os.fstat(stream.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns
