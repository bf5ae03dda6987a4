"""Making a folder appear whole or not at all: it is written under a hidden name, and then renamed."""

import contextlib
import ctypes
import errno
import hashlib
import os
import re
import shutil
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from shardcheck.checkpoints.storage.local import refuse_url
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.contract.errors import InputError

STAGING_NAME = re.compile(r"\.shardcheck-partial-(?P<key>[0-9a-f]{16})-(?P<process>\d{1,9})(\.discarded)?")


def check_destination(destination: Path, source: Location) -> None:
    if os.path.lexists(destination):
        raise InputError(f"{destination}: already exists; shardcheck never replaces anything")
    check_outside(destination, source)


def check_outside(destination: Path, source: Location) -> None:
    refuse_url(destination, "write local paths")
    if source.kind() == "folder" and Path(os.path.realpath(destination)).is_relative_to(source.real()):
        raise InputError(f"{destination}: lies inside the source {source}, which shardcheck never changes")


def missing_parents(destination: Path) -> list[Path]:
    """Those that `begin` will make, innermost first."""
    return [parent.absolute() for parent in destination.parents if not os.path.lexists(parent)]


def remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def hidden_beside(destination: Path) -> Path:
    return destination.parent.absolute() / f".shardcheck-partial-{_key(destination)}-{os.getpid()}"


def begin(staging: Path, destination: Path) -> None:
    """Makes the empty hidden folder. Clears away what killed runs on this host left."""
    key = _key(destination)
    with writing(destination):
        # For a loop of links or a file in the way, listing tells the cause and mkdir does not.
        with contextlib.suppress(FileExistsError):
            destination.parent.mkdir(parents=True)
        for sibling in destination.parent.iterdir():
            found = STAGING_NAME.fullmatch(sibling.name)
            if found and found["key"] == key and not _is_another_run(int(found["process"])):
                discard(sibling)
        staging.mkdir()


def publish(staging: Path, destination: Path, sync: bool) -> None:
    with writing(destination):
        if sync:
            flush(staging)
        # A rename replaces nothing but an empty folder, so losing a race here loses no data.
        if os.path.lexists(destination):
            raise InputError(f"{destination}: appeared while it was being written; it is left as it is")
        staging.rename(destination)
        if sync:
            flush(destination.parent)


def discard(staging: Path) -> None:
    """Renamed first, so that nobody can publish it half removed."""
    doomed = staging.with_suffix(".discarded")
    with contextlib.suppress(OSError):
        staging.rename(doomed)
    shutil.rmtree(doomed, ignore_errors=True)


def create(path: Path, size: int) -> None:
    """Reserving the space finds a full disk at once, and makes the writes cheaper."""
    # A model's further chat templates lie in a subfolder. The folder above that must still be there.
    if not STAGING_NAME.fullmatch(path.parent.name):
        path.parent.mkdir(exist_ok=True)
    with path.open("xb") as file:
        # Where a file system cannot reserve, os.posix_fallocate would write every block instead.
        if size and sys.platform == "linux":
            libc = ctypes.CDLL(None, use_errno=True)
            failed = libc.fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size))
            if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(code, os.strerror(code))
        file.truncate(size)


def write_at(path: Path, start: int, data: memoryview | bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        rest = memoryview(data)
        while rest:
            count = os.pwrite(descriptor, rest, start)
            start, rest = start + count, rest[count:]
    finally:
        os.close(descriptor)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{destination}: cannot be written: {error.strerror}") from error


def _key(destination: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()}/{destination.name}")).hexdigest()[:16]


def _is_another_run(process: int) -> bool:
    import psutil

    return process != os.getpid() and psutil.pid_exists(process)
