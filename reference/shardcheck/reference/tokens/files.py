"""Finding the files of a data set, and reading rows of a shard without loading it."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import Stamp, reader_of, reading, regular_file
from shardcheck.tensors.dtypes import NUMPY, Array
from shardcheck.tensors.tensorfile import Stored, read_header


@dataclass(frozen=True)
class ShardFile:
    """A verified safetensors file. It holds nothing open, so it survives both fork and pickling."""

    path: Path
    metadata: dict[str, str]
    tensors: dict[str, Stored]
    stamp: Stamp

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """What is read is only good once the block has ended without a refusal."""
        regular_file(self.path)
        with reading(self.path), self.path.open("rb") as stream:
            yield stream
            # A new link or mode, which is all that the ctime adds, must not end a long training run.
            if Stamp.of(os.fstat(stream.fileno()))._replace(ctime_ns=self.stamp.ctime_ns) != self.stamp:
                raise Refusal(f"{self.path}: has changed since its hash was checked", "digest_mismatch")

    def rows(self, stream: BufferedReader, name: str, start: int, count: int) -> Array:
        tensor = self.tensors[name]
        rows = np.empty((count, *tensor.shape[1:]), NUMPY[tensor.dtype])
        stream.seek(tensor.start + start * math.prod(tensor.shape[1:]) * rows.itemsize)
        if stream.readinto(rows.reshape(-1).view(np.uint8).data) != rows.nbytes:
            raise Refusal(f"{self.path}: was cut short while it was read", "corrupt_file")
        return rows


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


def verify_shard_file(path: Path, sha256: str) -> ShardFile:
    stamp = regular_file(path)
    with reading(path), path.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
            raise Refusal(f"{path}: does not have the sha256 that the manifest lists", "digest_mismatch")
        header = read_header(reader_of(stream), stamp.size, path)
    return ShardFile(path, header.metadata, header.tensors, stamp)
