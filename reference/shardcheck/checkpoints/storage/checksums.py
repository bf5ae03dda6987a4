"""Hashes, and holding ranges of files to them."""

import bisect
import hashlib
import threading
from typing import Literal

from zlib_ng.zlib_ng import crc32

from shardcheck.checkpoints.storage.files import Blob, Expectation, SourceFile
from shardcheck.contract.errors import Refusal


class Hash:
    """sha256 and CRC32 behind one face. Both release the GIL."""

    __slots__ = ("_sha256", "crc32")

    def __init__(self, algorithm: Literal["sha256", "crc32"]) -> None:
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


class Checksum:
    """An expectation that is being checked.

    It feeds on the reads that the real work makes, and reads for itself only what they skip.
    So any order of reads is right, and reading in order costs no second pass.
    """

    __slots__ = ("_expected", "_hash", "_lock", "_what", "file", "passed", "position", "start", "stop")

    def __init__(self, file: SourceFile, wanted: Expectation) -> None:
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


def follow(file: SourceFile, checksums: list[Checksum]) -> None:
    """From now on, what the file is offered feeds these."""
    whole = [each for each in checksums if each.stop - each.start == file.size]
    parts = sorted(
        (each for each in checksums if each.stop - each.start < file.size), key=lambda each: each.stop
    )

    def offer(start: int, data: memoryview) -> None:
        index = bisect.bisect_right(parts, start, key=lambda each: each.stop)
        while index < len(parts) and parts[index].start < start + len(data):
            parts[index].offer(start, data)
            index += 1
        for checksum in whole:
            checksum.offer(start, data)

    file.listener = offer
