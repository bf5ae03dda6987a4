"""What a run prints and writes. Much of it is the words of an implementation or of a user's file."""

import os
import shutil
import textwrap
from pathlib import Path


def hanging(text: str) -> str:
    """With its later lines indented, so that none of them passes for one of ours."""
    first, newline, rest = text.partition("\n")
    return first + newline + textwrap.indent(rest, "  ")


def write_whole(path: Path, data: bytes) -> None:
    """A full disk leaves the file as it was."""
    if path.exists() and not (path.is_file() and os.access(path.resolve().parent, os.W_OK)):
        path.write_bytes(data)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".shardcheck-{os.getpid()}.partial")
    try:
        partial.write_bytes(data)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
