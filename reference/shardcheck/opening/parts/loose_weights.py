"""Files of tensors that a folder's main reader did not open."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from shardcheck.checkpoints.files.archives import PRE_ZIP_MAGIC, ZIP_MAGIC
from shardcheck.checkpoints.files.rank_files import RANK
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.opening.formats import BY_NAME, read_checkpoint
from shardcheck.opening.parts import roles
from shardcheck.systems.gguf import reader as gguf
from shardcheck.systems.hf import folders as hub_folders

_RANK_IN_NAME = re.compile(rf"(_world_size_\d+)?[_-]?{RANK.pattern}")
# torch.save's, GGUF's, HDF5's and NumPy's.
_MAGIC = (ZIP_MAGIC, PRE_ZIP_MAGIC, b"GGUF", b"\x89HDF", b"\x93NUMPY")


class Save(NamedTuple):
    # As one file would be named.
    name: str
    files: list[str]
    checkpoints: list[Checkpoint]


def may_hold_weights(name: str, path: Location) -> bool:
    """By its name, or else by its first bytes."""
    if roles.WEIGHTS.fullmatch(name) or roles.FOREIGN_WEIGHTS.fullmatch(name):
        return True
    if path.kind() != "file":
        return False
    file = SourceFile(path)
    lead = file.read(0, min(file.size, 16))
    return lead.startswith(_MAGIC) or lead[4:9] == b"\0\0\0\0{"


def grouped(names: Iterable[str]) -> dict[str, list[str]]:
    """The files of each save, under the name that it would have as one file."""
    groups = defaultdict(list)
    for name in names:
        groups[_RANK_IN_NAME.sub("", hub_folders.series_of(name))].append(name)
    return groups


def stem_of(name: str) -> str:
    """accelerate's second model has one name in both of its formats."""
    return re.sub(r"^pytorch_(?=model_\d+$)", "", PurePosixPath(name).stem)


def read_save(series: str, paths: Mapping[str, Location]) -> list[Save]:
    """Rank files that do not join as FSDP's do each hold a rank's own state, and are a save each."""
    if re.fullmatch(gguf.FILES, series):
        files = SourceFolder(next(iter(paths.values())), list(paths))
        return [Save(series, list(paths), [read_checkpoint(files, BY_NAME["gguf"])])]
    if not all(map(RANK.search, paths)):
        return [Save(series, list(paths), _read_series(paths))]
    try:
        ranks = SourceFolder(next(iter(paths.values())), list(paths))
        return [Save(series, list(paths), [read_checkpoint(ranks, BY_NAME["fsdp"])])]
    except Refusal:
        with contextlib.suppress(Refusal):
            return [Save(name, [name], [_read_file(path)]) for name, path in paths.items()]
        raise


def _read_series(paths: Mapping[str, Location]) -> list[Checkpoint]:
    """One file, or numbered files and their index."""
    folder = SourceFolder(next(iter(paths.values())), list(paths))
    indexes = folder.matching(hub_folders.INDEX)
    listed = {name: hub_folders.read_index(folder, name) for name in indexes}
    hub_folders.check_series(folder, paths.keys() - indexes)
    files = {name: _read_file(path) for name, path in paths.items() if name not in indexes}
    for name, index in listed.items():
        hub_folders.check_index(folder, name, index, {file: each.tensors for file, each in files.items()})
    return list(files.values())


def _read_file(path: Location) -> Checkpoint:
    source = SourceFolder(path)
    found = next(
        (each for each in map(BY_NAME.__getitem__, ("torch", "gguf", "hf")) if each.detect(source)), None
    )
    if found is None:
        raise Refusal(f"{path}: may hold weights, in a format that shardcheck does not read", "corrupt_file")
    return read_checkpoint(source, found)
