"""Locations in the local file system."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardcheck.checkpoints.storage.locations import Kind, Reader
from shardcheck.contract.errors import InputError
from shardcheck.contract.files import Stamp, changed, reading, regular_file

# `Path` makes one slash of a URL's two.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+(?:::[A-Za-z0-9+.-]+)*):/+(?:[^/]*@)?([^?#]*)")


def refuse_url(path: str | Path, possible: str) -> None:
    """Taken for a path, it would mean a local folder named `s3:`. The message leaves out any secret."""
    if url := _URL.match(str(path)):
        raise InputError(f"{url[1]}://{url[2]}: is a URL, and shardcheck can only {possible}")


@dataclass(frozen=True)
class LocalPath:
    _path: Path
    is_remote = False

    def __str__(self) -> str:
        return str(self._path)

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def parent(self) -> "LocalPath":
        return LocalPath(self._path.parent)

    def __truediv__(self, name: str) -> "LocalPath":
        return LocalPath(self._path / name)

    def kind(self) -> Kind:
        try:
            mode = self._path.stat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            return "missing"
        except OSError:
            # Such as a loop of links. `stamp` says what is wrong.
            return "other"
        return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other"

    def is_link(self) -> bool:
        return self._path.is_symlink()

    def real(self) -> str:
        return os.path.realpath(self._path)

    def names(self) -> list[str]:
        with reading(self):
            return sorted(entry.name for entry in self._path.iterdir())

    def stamp(self) -> Stamp:
        return regular_file(self._path)

    @contextmanager
    def opened(self, stamp: Stamp) -> Iterator[Reader]:
        with reading(self):
            # Without O_NONBLOCK, a FIFO put in its place would hang us.
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                if Stamp.of(os.fstat(descriptor)) != stamp:
                    raise changed(self)
                yield LocalReader(self._path, descriptor)
            finally:
                os.close(descriptor)

    def check_unchanged(self, stamp: Stamp) -> None:
        with self.opened(stamp):
            pass


class LocalReader:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor

    def read(self, start: int, length: int) -> bytes:
        data = os.pread(self._descriptor, length, start)
        if length and not data:
            raise changed(self._path)
        # One call gives at most 2 GiB.
        return data if len(data) == length else data + self.read(start + len(data), length - len(data))

    def read_into(self, start: int, buffer: memoryview) -> None:
        while buffer:
            count = os.preadv(self._descriptor, [buffer], start)
            if not count:
                raise changed(self._path)
            start, buffer = start + count, buffer[count:]

    def read_runs(self, starts: list[int], length: int, buffer: memoryview) -> None:
        for start, place in zip(starts, range(0, len(buffer), length), strict=False):
            part = buffer[place : place + length]
            if os.preadv(self._descriptor, (part,), start) < length:
                self.read_into(start, part)
