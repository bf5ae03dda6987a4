"""Bytes that we made or hold, behind the face of a file."""

from contextlib import AbstractContextManager, nullcontext

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.locations import Location, Reader


class HeldFile(SourceFile):
    def __init__(self, origin: Location, data: bytes) -> None:
        """`origin` is the file that they came from, for messages."""
        self.path, self.size, self._reader = origin, len(data), _HeldReader(data)
        self.expectations, self.listener = [], None

    def opened(self) -> AbstractContextManager[Reader]:
        return nullcontext(self._reader)


class _HeldReader:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def read(self, start: int, length: int) -> bytes:
        return self._data[start : start + length]

    def read_into(self, start: int, buffer: memoryview) -> None:
        buffer[:] = self.read(start, len(buffer))

    def read_runs(self, starts: list[int], length: int, buffer: memoryview) -> None:
        buffer[: len(starts) * length] = b"".join(self.read(start, length) for start in starts)
