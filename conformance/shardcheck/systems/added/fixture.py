"""The files of a plug-in's form: written for a case, and read from an answer."""

from pathlib import Path

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures.saving import Found, Saved, read_arrays, torch_saved
from shardcheck.forms.conversion import Side, by_rank
from shardcheck.systems.added.layout import file_of
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_torch


def write(saved: Saved) -> dict[str, bytes]:
    files = dict(saved.side_files)
    for rank, held in enumerate(saved.ranks):
        if rank in saved.lost_ranks:
            continue
        if (name := file_of(saved.side.form, rank)).endswith(".pt"):
            files[name] = torch_saved({key: to_torch(array) for key, array in held.items()})
        else:
            files[name] = tensorfile.encode(held)
    return files


def read(path: Path, side: Side) -> Found:
    files = [path / file_of(side.form, rank) for rank in range(len(side.holding.ranks))]
    for file in files:
        if not file.is_file():
            raise BadOutput(f"the answer has no {file.name}, which {side.form} needs")
    return Found(by_rank([*map(read_arrays, files)]), range(len(files)))
