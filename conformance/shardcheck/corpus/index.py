"""The index at the top of a corpus: every file's hash, and one digest for it all."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import InputError
from shardcheck.contract.text import load_json
from shardcheck.corpus.case import CASE_FILE, Case, case_files, format_json, read_case_file
from shardcheck.tensors.digests import digest_bytes, digest_json

INDEX_FILE = "index.json"


def corpus_digest(cases: Iterable[Case]) -> str:
    return digest_json({case.id: case.digest for case in cases})


def indexed_cases(root: Path) -> dict[str, str]:
    """The hash of each case.json, by its folder."""
    index = load_json(root / INDEX_FILE)
    try:
        return {folder: files[CASE_FILE] for folder, files in index["files"].items() if CASE_FILE in files}
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{root / INDEX_FILE}: is damaged; `shardcheck verify` says where") from error


def build_index(root: Path, cases: list[Case]) -> dict[str, Any]:
    files: dict[str, dict[str, str]] = {}
    for case in cases:
        if case.folder is None or case.recipe is None:
            continue
        hashes = {name: digest_bytes(data) for name, data in case_files(case).items()}
        files[case.folder.relative_to(root).as_posix()] = {**hashes, CASE_FILE: case.digest}
        recipe = case.folder.parent / case.recipe
        if case.folder != root and recipe.is_file():
            beside = files.setdefault(recipe.parent.relative_to(root).as_posix(), {})
            beside[recipe.name] = digest_bytes(read_case_file(recipe))
    ordered = {folder: dict(sorted(hashes.items())) for folder, hashes in sorted(files.items())}
    return {"version": 1, "digest": corpus_digest(cases), "files": ordered}


def write_index(root: Path, cases: list[Case]) -> None:
    scratch = root / f".{INDEX_FILE}.{os.getpid()}"
    try:
        scratch.write_bytes(format_json(build_index(root, cases)))
        scratch.replace(root / INDEX_FILE)
    finally:
        scratch.unlink(missing_ok=True)
