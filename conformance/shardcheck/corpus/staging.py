"""The scratch copy of a case's inputs that an implementation works on."""

# Paths are text here, as pathlib would take longer than the reading and writing.
# ruff: noqa: PTH102, PTH103, PTH123, PTH211

import io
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
    written: Mapping[str, bytes]

    def changed_input(self) -> str | None:
        """The name of an input file that is no longer as it was staged."""
        return next((Path(path).name for path, data in self.written.items() if not _holds(path, data)), None)


@contextmanager
def staged(case: Case, parent: Path | None = None) -> Iterator[Stage]:
    """Nothing in the folder or its name tells which case it is."""
    with tempfile.TemporaryDirectory(prefix="shardcheck-", dir=parent, ignore_cleanup_errors=True) as name:
        yield stage_in(Path(name).resolve(), case)


def stage_in(root: Path, case: Case) -> Stage:
    stage = Stage(root / "input", root / "output", written := {})
    stage.input.mkdir()
    stage.output.mkdir()
    for folder in {name.rpartition("/")[0] for name in case.inputs} - {""}:
        os.makedirs(f"{stage.input}/{folder}", exist_ok=True)
    for name, data in case.inputs.items():
        path, kind = f"{stage.input}/{name}", case.stage.get(name)
        if kind == "fifo":
            os.mkfifo(path)
        elif kind == "directory":
            os.mkdir(path)
        else:
            home = str(root / Path(name).name) if kind else path
            with open(home, "wb") as file:
                file.write(data)
            written[home] = data
            if kind == "symlink":
                os.symlink(os.path.relpath(home, Path(path).parent), path)
    return stage


def _holds(path: str, data: bytes) -> bool:
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size != len(data):
            return False
        with io.FileIO(path) as file:
            return file.readall() == data
    except OSError:
        return False
