"""The files of a checkpoint: read by position, held to their checksums, and watched for change."""

import bisect
import hashlib
import os
import re
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from shardcheck.contract.errors import Refusal
from shardcheck.reference.validation import check_file_name

try:
    # Several times as fast, where it can be installed.
    from zlib_ng.zlib_ng import crc32  # type: ignore[import-not-found, unused-ignore]
except ImportError:
    from zlib import crc32  # type: ignore[assignment, unused-ignore]

Algorithm: TypeAlias = Literal["sha256", "crc32"]
_BLOCK_BYTES = 2**20


class Hash:
    """sha256 and CRC32 behind one face. Both release the GIL."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._sha256 = hashlib.sha256() if algorithm == "sha256" else None
        self.crc32 = 0

    def update(self, data: memoryview | bytes) -> None:
        if self._sha256:
            self._sha256.update(data)
        else:
            self.crc32 = crc32(data, self.crc32)

    @property
    def value(self) -> str:
        return f"sha256:{self._sha256.hexdigest()}" if self._sha256 else crc32_text(self.crc32)


def crc32_text(value: int) -> str:
    return f"crc32:{value:08x}"


@dataclass(frozen=True, slots=True)
class Blob:
    """Bytes that we carry or hash but never interpret."""

    file: "SourceFile"
    start: int
    length: int

    def blocks(self) -> Iterator[bytes]:
        stop = self.start + self.length
        for start in range(self.start, stop, _BLOCK_BYTES):
            yield self.file.read(start, min(_BLOCK_BYTES, stop - start))


class Expectation(NamedTuple):
    """What a range of a file must hash to. `what` names the range for a message."""

    start: int
    length: int
    checksum: str
    what: str


class Checksum:
    """An expectation that is being checked.

    It feeds on the reads that the real work makes, and reads for itself only what they skip.
    So any order of reads is right, and reading in order costs no second pass.
    """

    __slots__ = ("_expected", "_hash", "_lock", "_what", "file", "passed", "position", "start", "stop")

    def __init__(self, file: "SourceFile", wanted: Expectation) -> None:
        start, length, expected, what = wanted
        self.file, self.start, self.stop = file, start, start + length
        self.position, self.passed = start, False
        self._expected, self._what = expected, what
        self._hash = Hash("sha256" if expected.startswith("sha256:") else "crc32")
        self._lock = threading.Lock()

    def offer(self, start: int, data: memoryview) -> None:
        stop = min(start + len(data), self.stop)
        if stop <= self.position or stop <= start:
            return
        with self._lock:
            self._catch_up(start)
            if self.position < stop:
                self._hash.update(data[self.position - start : stop - start])
                self.position = stop
            self._compare()

    def advance(self, most: int) -> int:
        """Read on by itself, and return how many bytes that was."""
        with self._lock:
            length = min(most, self.stop - self.position)
            self._catch_up(self.position + length)
            self._compare()
        return length

    def _catch_up(self, stop: int) -> None:
        for block in Blob(self.file, self.position, stop - self.position).blocks():
            self._hash.update(block)
            self.position += len(block)

    def _compare(self) -> None:
        if self.position < self.stop:
            return
        self.passed = self._hash.value == self._expected
        if not self.passed:
            self.file.check_unchanged()
            found = f"its checksum is {self._hash.value}, not {self._expected}"
            raise Refusal(f"{self.file.path}: {self._what} is damaged: {found}", "digest_mismatch")


class SourceFile:
    """Holds no descriptor between reads, since a checkpoint may have more files than a process may open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            status = path.stat()
        except OSError as error:
            cause = "is missing" if isinstance(error, FileNotFoundError) else error.strerror
            raise Refusal(f"{path}: {cause}", "missing_file") from error
        if not stat.S_ISREG(status.st_mode):
            raise Refusal(f"{path}: is not a regular file", "not_a_regular_file")
        self.size = status.st_size
        self._stamp = _stamp(status)
        self.expectations: list[Expectation] = []
        self._whole: list[Checksum] = []
        self._parts: list[Checksum] = []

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

    def follow(self, checksums: list[Checksum]) -> None:
        """From now on, `offer` feeds these."""
        self._whole = [each for each in checksums if each.stop - each.start == self.size]
        self._parts = sorted(
            (each for each in checksums if each.stop - each.start < self.size), key=lambda each: each.stop
        )

    def offer(self, start: int, data: memoryview) -> None:
        index = bisect.bisect_right(self._parts, start, key=lambda each: each.stop)
        while index < len(self._parts) and self._parts[index].start < start + len(data):
            self._parts[index].offer(start, data)
            index += 1
        for checksum in self._whole:
            checksum.offer(start, data)

    def read(self, start: int, length: int) -> bytes:
        self._check_holds(start, length, "data")
        with self.opened() as descriptor:
            data = os.pread(descriptor, length, start)
        # One call gives at most 2 GiB.
        if 0 < len(data) < length:
            return data + self.read(start + len(data), length - len(data))
        if len(data) < length:
            raise self._changed()
        return data

    def read_into(self, descriptor: int, start: int, buffer: memoryview) -> None:
        while buffer:
            count = os.preadv(descriptor, [buffer], start)
            if not count:
                raise self._changed()
            start, buffer = start + count, buffer[count:]

    def read_runs(self, descriptor: int, starts: list[int], length: int, buffer: memoryview) -> None:
        """Many short reads, laid side by side."""
        for start, place in zip(starts, range(0, len(buffer), length), strict=False):
            part = buffer[place : place + length]
            if os.preadv(descriptor, (part,), start) < length:
                self.read_into(descriptor, start, part)

    @contextmanager
    def opened(self) -> Iterator[int]:
        try:
            # Without O_NONBLOCK, a FIFO put in its place would hang us.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                if _stamp(os.fstat(descriptor)) != self._stamp:
                    raise self._changed()
                yield descriptor
            finally:
                os.close(descriptor)
        except FileNotFoundError as error:
            raise self._changed() from error
        except OSError as error:
            raise Refusal(f"{self.path}: cannot be read: {error.strerror}", "corrupt_file") from error

    def check_unchanged(self) -> None:
        with self.opened():
            pass

    def _check_holds(self, start: int, length: int, what: str) -> None:
        if start < 0 or length < 0 or start + length > self.size:
            where = f"{what} should be at bytes {start} to {start + length}, but the file has {self.size}"
            raise Refusal(f"{self.path}: is truncated or out of date: {where}", "corrupt_file")

    def _changed(self) -> Refusal:
        return Refusal(f"{self.path}: changed while it was being read", "corrupt_file")


class Source:
    """What the user named: a folder, or one file in `root`. Links are followed."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise Refusal(f"{path}: no such file or folder", "missing_file")
        self.path = path
        self.is_folder = path.is_dir()
        self.root = path if self.is_folder else path.parent
        self.names = self._list()
        self.files: dict[str, SourceFile] = {}

    def matching(self, pattern: str) -> list[str]:
        """The names that a regular expression matches in full."""
        return [name for name in self.names if re.fullmatch(pattern, name, re.DOTALL)]

    def file(self, name: str) -> SourceFile:
        """`name` may come from an index, so it must be bare. Raises `Refusal`."""
        if name not in self.files:
            if name not in self.names:
                with naming(self.path):
                    check_file_name(name)
            self.files[name] = SourceFile(self.root / name)
        return self.files[name]

    def subfolder(self, name: str) -> None:
        """Go on in a subfolder, for formats whose top folder only points to one."""
        with naming(self.path):
            check_file_name(name)
        if not (self.root / name).is_dir():
            raise Refusal(f"{self.root / name}: is missing", "missing_file")
        self.files = {f"../{key}": file for key, file in self.files.items()}
        self.root = self.root / name
        self.names = self._list()

    def check_unchanged(self) -> None:
        for file in self.files.values():
            file.check_unchanged()

    def _list(self) -> list[str]:
        return sorted(entry.name for entry in self.root.iterdir()) if self.is_folder else [self.path.name]


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Put a file's name ahead of refusals from code that does not know it."""
    try:
        yield
    except Refusal as refusal:
        if refusal.message.startswith(str(origin)):
            raise
        raise Refusal(f"{origin}: {refusal.message}", refusal.code) from refusal


@contextmanager
def understanding(origin: object, what: str) -> Iterator[None]:
    """Put around code that walks decoded data, where damage shows as a value of the wrong kind."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise Refusal(f"{origin}: is not {what}, or is damaged ({cause})", "corrupt_file") from error


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
