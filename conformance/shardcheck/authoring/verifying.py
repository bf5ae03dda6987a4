"""Showing that a corpus is what its recipes and its index say."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from shardcheck.authoring.freezing import first_difference
from shardcheck.authoring.models.probed import with_measurements
from shardcheck.authoring.recipes import load_recipe, make_cases
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import load_json
from shardcheck.corpus.case import Case, case_files
from shardcheck.corpus.discovery import by_id, case_folders, find_cases, load_folder
from shardcheck.corpus.index import INDEX_FILE, build_index


def verify(root: Path) -> tuple[list[Case], list[str]]:
    """The cases under `root`, and everything that is wrong with them."""
    cases: list[Case] = []
    problems = []
    for folder in case_folders(root):
        try:
            cases += load_folder(folder)
        except InputError as error:
            problems.append(str(error))
    if problems:
        return cases, problems
    by_id(cases or find_cases(root))
    return cases, [*_stray_files(cases), *_regenerate(root, cases), *_check_index(root, cases)]


def _stray_files(cases: list[Case]) -> Iterator[str]:
    for case in cases:
        if case.folder and case.recipe:
            listed = {case.folder / name for name in case_files(case)}
            for path in case.folder.rglob("[!.]*"):
                if not path.is_dir() and path not in listed:
                    yield f"{path}: is not a file of its case"


def _regenerate(root: Path, cases: list[Case]) -> Iterator[str]:
    frozen: dict[Path, dict[str, Path]] = defaultdict(dict)
    for case in cases:
        if case.folder and case.recipe:
            frozen[case.folder.absolute().parent / case.recipe][case.id] = case.folder
    if (root / INDEX_FILE).exists():
        for path in sorted(set(root.absolute().glob("[!.]*/*.toml")) - frozen.keys()):
            yield f"{path}: no case comes from this recipe; run `shardcheck new` on it"
    loaded = {case.folder: case for case in cases}
    for path, folders in frozen.items():
        try:
            made = {case.id: case for case in make_cases(load_recipe(path))}
        except InputError as error:
            yield str(error)
            continue
        if root not in folders.values():
            yield from (
                f"{path}: makes {case_id}, which is missing" for case_id in sorted(made.keys() - folders)
            )
        for case_id, folder in folders.items():
            if case_id not in made:
                yield f"{folder}: {path.name} does not make this case"
            elif name := first_difference(folder, with_measurements(made[case_id], loaded[folder])):
                yield f"{folder / name}: is not what {path.name} makes"


def _check_index(root: Path, cases: list[Case]) -> Iterator[str]:
    path = root / INDEX_FILE
    if not path.exists():
        return
    index, actual = load_json(path), build_index(root, cases)
    schemas.validate(index, "index", path)
    hint = "if that is intended, run `shardcheck index`"
    folders = sorted(
        f for f in {*index["files"], *actual["files"]} if index["files"].get(f) != actual["files"].get(f)
    )
    yield from (f"{path}: files: does not match {folder}; {hint}" for folder in folders)
    if not folders and index["digest"] != actual["digest"]:
        yield f"{path}: digest: the corpus has {actual['digest']}; {hint}"
