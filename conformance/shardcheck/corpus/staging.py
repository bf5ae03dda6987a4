"""The scratch copy of a case's inputs that an implementation works on."""

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardcheck.corpus.case import Case


@dataclass(frozen=True)
class Stage:
    input: Path
    output: Path
    # What was written, wherever it is.
    written: Mapping[Path, bytes]

    def changed_input(self) -> str | None:
        """The name of an input file that is no longer as it was staged."""
        return next((path.name for path, data in self.written.items() if not _holds(path, data)), None)


@contextmanager
def staged(case: Case, parent: Path | None = None) -> Iterator[Stage]:
    """Nothing in the folder or its name tells which case it is."""
    with tempfile.TemporaryDirectory(prefix="shardcheck-", dir=parent, ignore_cleanup_errors=True) as name:
        yield stage_in(Path(name).resolve(), case)


def stage_in(root: Path, case: Case) -> Stage:
    inputs, outputs = root / "input", root / "output"
    inputs.mkdir()
    outputs.mkdir()
    written = {}
    for name, data in case.inputs.items():
        path, kind = inputs / name, case.stage.get(name)
        if "/" in name:
            path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "fifo":
            os.mkfifo(path)
        elif kind == "directory":
            path.mkdir()
        else:
            home = root / path.name if kind else path
            home.write_bytes(data)
            written[home] = data
            if kind == "symlink":
                path.symlink_to(os.path.relpath(home, path.parent))
    return Stage(inputs, outputs, written)


def _holds(path: Path, data: bytes) -> bool:
    try:
        status = path.lstat()
        return stat.S_ISREG(status.st_mode) and status.st_size == len(data) and path.read_bytes() == data
    except OSError:
        return False
