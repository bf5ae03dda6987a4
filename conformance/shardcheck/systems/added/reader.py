"""A real checkpoint in a plug-in's form, as each rank's own tensors: `rank-1/NAME`."""

from shardcheck.checkpoints.files.archives import Archive
from shardcheck.checkpoints.files.safetensors_files import read_payloads
from shardcheck.checkpoints.files.state_dicts import add_state
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory
from shardcheck.contract.errors import Refusal
from shardcheck.forms.catalogue import added_forms
from shardcheck.forms.description import FormKind
from shardcheck.systems.added.layout import numbers_in


def rank_files(source: SourceFolder) -> tuple[FormKind, dict[str, dict[str, int]]] | None:
    """The form whose files it has, and the numbers in the name of each. Raises `Refusal`."""
    found = []
    for kind in added_forms().values():
        if files := {name: numbers for name in source.names if (numbers := numbers_in(kind, name))}:
            found.append((kind, files))
    if len(found) > 1:
        raise Refusal(
            f"{source.path}: has files of both {found[0][0].name} and {found[1][0].name}", "unexpected_file"
        )
    return next(iter(found), None)


def read(source: SourceFolder) -> Inventory:
    builder, found = Builder(), rank_files(source)
    assert found
    files = sorted(found[1].items(), key=lambda item: item[1]["rank"])
    for rank, (name, numbers) in enumerate(files):
        if numbers["rank"] > rank:
            raise Refusal(f"{source.path}: has {name}, and no file of rank {rank}", "missing_file")
        if numbers != files[0][1] | {"rank": rank}:
            raise Refusal(
                f"{source.path}: {files[0][0]} and {name} are of two checkpoints", "unexpected_file"
            )
        if (file := source.file(name)).name.endswith(".pt"):
            add_state(builder, file, Archive(file.whole).load(), f"rank-{rank}/", rank)
        else:
            for key, payload in read_payloads(file).payloads.items():
                builder.add(f"rank-{rank}/{key}", payload)
    return builder.finish()
