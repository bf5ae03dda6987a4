"""Writing a recipe's cases into a corpus."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomli_w

from shardcheck.authoring.models.probed import measured, with_measurements
from shardcheck.authoring.recipes import Recipe, make_cases
from shardcheck.contract.errors import InputError, Unsupported
from shardcheck.corpus.case import Case, case_files, load_case, read_case_file
from shardcheck.corpus.discovery import case_folders, load_folder
from shardcheck.corpus.index import write_index


def freeze(recipes: Sequence[Recipe], root: Path, force: bool = False) -> list[Case]:
    """Write the cases that are new, their recipes and the index: all of that, or nothing.

    Without `force`, no case is replaced, and a recipe only by one that still makes the cases of the old.
    """
    written: list[Case] = []
    entries: dict[str, Mapping[str, bytes] | bytes] = {}
    for recipe in recipes:
        cases = [_measured(case, root / case.id, force) for case in make_cases(recipe)]
        fresh = [case for case in cases if first_difference(root / case.id, case) is not None]
        taken = [case for case in fresh if (root / case.id).exists()] if fresh else cases
        if taken and not force:
            raise InputError(
                f"{root / taken[0].id}: already exists; use another name, or --force to replace it"
            )
        if twice := entries.keys() & {case.id for case in cases}:
            raise InputError(f"{recipe.origin}: makes {min(twice)!r}, and so does another recipe")
        entries |= {case.id: case_files(case) for case in fresh}
        name = f"{recipe.document['family']}/{recipe.file_name}"
        text = (recipe.text or tomli_w.dumps(recipe.document)).encode()
        if not (root / name).exists():
            entries[name] = text
        elif read_case_file(root / name) != text:
            if not force and len(fresh) == len(cases):
                raise InputError(f"{root / name}: another recipe has this name; use another, or --force")
            entries[name] = text
        written += fresh
    try:
        _install(root, entries)
    except OSError as error:
        raise InputError(f"{error.filename or root}: cannot be written: {error.strerror}") from error
    return written


def _measured(case: Case, folder: Path, force: bool) -> Case:
    """A case that is frozen already keeps its logits."""
    if case.needs_engine and folder.exists() and not force:
        return with_measurements(case, load_case(folder))
    try:
        return measured(case)
    except Unsupported as unsupported:
        raise InputError(f"{case.id}: {unsupported}") from unsupported


def reindex(root: Path) -> None:
    write_index(root, [case for folder in case_folders(root) for case in load_folder(folder)])


def first_difference(folder: Path, case: Case) -> str | None:
    """The first file of the case that the folder does not hold byte for byte."""
    for name, data in reversed(case_files(case).items()):
        if not (folder / name).is_file() or read_case_file(folder / name) != data:
            return name
    return None


def _install(root: Path, entries: Mapping[str, Mapping[str, bytes] | bytes]) -> None:
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=root) as name:
        moves: list[tuple[Path, Path]] = []
        for number, (entry, content) in enumerate(entries.items()):
            new, place = Path(name, f"new{number}"), root / entry
            for relative, data in ({"": content} if isinstance(content, bytes) else content).items():
                (new / relative).parent.mkdir(parents=True, exist_ok=True)
                (new / relative).write_bytes(data)
            moves += [(place, Path(name, f"old{number}"))] if place.exists() else []
            moves.append((new, place))
        done = []
        try:
            for source, destination in moves:
                destination.parent.mkdir(exist_ok=True)
                done.append((source.rename(destination), source))
            reindex(root)
        except BaseException:
            for destination, source in reversed(done):
                destination.rename(source)
            raise
