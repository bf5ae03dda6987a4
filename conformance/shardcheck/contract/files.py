"""Reading a file that may be missing, damaged or changing, with refusals that name it."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal


class Stamp(NamedTuple):
    """It differs once a file has been changed or replaced."""

    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def regular_file(path: Path, follow_links: bool = True) -> Stamp:
    """Ask before opening a file: a FIFO would hang."""
    with reading(path):
        status = path.stat(follow_symlinks=follow_links)
    if not stat.S_ISREG(status.st_mode):
        raise Refusal(f"{path}: is not a regular file", "not_a_regular_file")
    return Stamp.of(status)


def read_whole(
    path: Path, limit: int = limits.MAX_IN_MEMORY_BYTES, follow_links: bool = True
) -> tuple[bytes, Stamp]:
    stamp = regular_file(path, follow_links)
    if stamp.size > limit:
        raise Refusal(f"{path}: has more than {limit} bytes", "limit_exceeded")
    with reading(path):
        data = path.read_bytes()
    if regular_file(path, follow_links) != stamp or len(data) != stamp.size:
        raise changed(path)
    return data, stamp


def reader_of(stream: BinaryIO) -> Callable[[int, int], bytes]:
    def read(start: int, length: int) -> bytes:
        stream.seek(start)
        return stream.read(length)

    return read


def changed(path: object) -> Refusal:
    return Refusal(f"{path}: changed while it was being read", "corrupt_file")


@contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise Refusal(f"{path}: is missing: no such file", "missing_file") from error
    except OSError as error:
        raise Refusal(f"{path}: cannot be read: {error.strerror or error}", "corrupt_file") from error


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Start any refusal with the file or field that it is about, unless it starts so already."""
    try:
        yield
    except Refusal as refusal:
        if refusal.message.startswith((f"{subject}:", f"{subject}/")):
            raise
        raise Refusal(f"{subject}: {refusal}", refusal.code) from refusal


@contextmanager
def understanding(origin: object, what: str) -> Iterator[None]:
    """Put around code that walks decoded data, where damage shows as a value of the wrong kind."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise Refusal(f"{origin}: is not {what}, or is damaged ({cause})", "corrupt_file") from error


def sizes(values: Any) -> tuple[int, ...]:
    """A shape, offset or strides from a file. Raises `ValueError`; see `understanding`."""
    result = tuple(values)
    for value in result:
        if type(value) is not int or not 0 <= value < 2**63:
            raise ValueError(f"{result!r} is not a list of sizes")
    return result
