"""Reads what an implementation wrote before its scratch folder goes, for `--impl-keep`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardcheck.contract.protocol import Reply

# Far above any right answer, which is of a tiny model.
_MOST_BYTES = 2**29
_LEFT_OUT = "not-kept.txt"


def written(output: Path, reply: Reply) -> dict[str, bytes]:
    """The files by their names in `output`. An answer that lies elsewhere goes under its own name."""
    found = dict(_files(output, Path()))
    with suppress(OSError, ValueError):
        answer = Path(os.path.abspath(output / str((reply.facts or {}).get("path", ""))))  # noqa: PTH100
        if not Path(os.path.realpath(answer)).is_relative_to(output):
            found |= _files(answer, Path(answer.name))
    files: dict[str, bytes] = {}
    room = _MOST_BYTES
    for name, path in found.items():
        with suppress(OSError):
            if (size := path.stat().st_size) <= room:
                files[name], room = path.read_bytes(), room - size
    if left_out := sorted(found.keys() - files.keys()):
        files[_LEFT_OUT] = os.fsencode("\n".join(["Too large, or not readable:", *left_out, ""]))
    return files


def _files(path: Path, name: Path) -> Iterator[tuple[str, Path]]:
    """A link to a file is read, since what it points to may go too. Links to folders could loop."""
    if path.is_file():
        yield name.as_posix(), path
    for folder, _, names in os.walk(path):
        for file in filter(os.path.isfile, (Path(folder, each) for each in names)):
            yield (name / file.relative_to(path)).as_posix(), file
