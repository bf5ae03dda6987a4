"""A file of a checkpoint: read by position, and watched for change."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardcheck.checkpoints.storage.locations import Location, Reader
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.contract.limits import MAX_DOCUMENT_BYTES
from shardcheck.contract.text import clean, parse_json

_BLOCK_BYTES = 2**20
_ROUND_TRIPS = 16


@dataclass(frozen=True, slots=True)
class Blob:
    """Bytes that we carry or hash but never interpret."""

    file: "SourceFile"
    start: int
    length: int

    def blocks(self, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
        stop = self.start + self.length
        for start in range(self.start, stop, size):
            yield self.file.read(start, min(size, stop - start))


class Expectation(NamedTuple):
    """What a range of a file must hash to. `what` names the range for a message."""

    start: int
    length: int
    checksum: str
    what: str


class SourceFile:
    """It is not kept open between reads, since a checkpoint may have more files than a process may open."""

    def __init__(self, path: Location) -> None:
        self.path, self._stamp = path, path.stamp()
        self.name, self.size = path.name, self._stamp.size
        self.expectations: list[Expectation] = []
        # Told of the bytes that the real work reads, so that checksums need no pass of their own.
        self.listener: Callable[[int, memoryview], None] | None = None

    @property
    def whole(self) -> Blob:
        return Blob(self, 0, self.size)

    def blob(self, start: int, length: int, what: str) -> Blob:
        self._check_holds(start, length, what)
        return Blob(self, start, length)

    def expect(self, start: int, length: int, checksum: str, what: str) -> None:
        """Have a range checked before any result is given. `checksum` is `sha256:HEX` or `crc32:HEX`."""
        self._check_holds(start, length, what)
        self.expectations.append(Expectation(start, length, checksum, what))

    def offer(self, start: int, data: memoryview) -> None:
        if self.listener:
            self.listener(start, data)

    def read(self, start: int, length: int) -> bytes:
        self._check_holds(start, length, "data")
        with self.opened() as reader:
            return reader.read(start, length)

    def text(self) -> bytes:
        """All of it, as UTF-8 with plain newlines."""
        if self.size > MAX_DOCUMENT_BYTES:
            raise Refusal(f"{self.path}: has more than {MAX_DOCUMENT_BYTES} bytes", "limit_exceeded")
        return clean(self.read(0, self.size))

    def json(self) -> Any:
        with naming(self.path):
            return parse_json(self.text())

    def opened(self) -> AbstractContextManager[Reader]:
        return self.path.opened(self._stamp)

    def check_unchanged(self) -> None:
        self.path.check_unchanged(self._stamp)

    def _check_holds(self, start: int, length: int, what: str) -> None:
        if start < 0 or length < 0 or start + length > self.size:
            where = f"{what} should be at bytes {start} to {start + length}, but the file has {self.size}"
            raise Refusal(f"{self.path}: is truncated or out of date: {where}", "corrupt_file")


def prefetch(places: Iterable[tuple[SourceFile, int]]) -> None:
    """Fetch at once what lies around these places in remote files, which a parser will visit in turn."""
    if remote := [(file, at) for file, at in places if file.path.is_remote and 0 <= at < file.size]:
        with ThreadPoolExecutor(_ROUND_TRIPS) as pool:
            list(pool.map(lambda place: place[0].read(place[1], 1), remote))
