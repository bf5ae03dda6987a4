"""Finding the cases under some folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardcheck.contract.data import CASES
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import load_json, suggestion
from shardcheck.corpus.case import CASE_FILE, Case, load_case
from shardcheck.corpus.imported import load_imported
from shardcheck.corpus.index import INDEX_FILE, corpus_digest, indexed_cases

BUILTIN = "builtin"


@dataclass(frozen=True)
class Corpus:
    # By id, in order.
    cases: dict[str, Case]
    # The twin of every invalid case, even one from outside the folders.
    twins: dict[str, Case]
    builtin_ids: frozenset[str]

    @property
    def digest(self) -> str:
        return corpus_digest(self.cases.values())

    def get(self, case_id: str) -> Case:
        if case_id not in self.cases:
            hint = suggestion(case_id, self.cases) or "."
            raise InputError(f"there is no case {case_id!r}{hint} For your own, add --cases DIR")
        return self.cases[case_id]


def load_corpus(sources: Sequence[str | Path] = ()) -> Corpus:
    """Each source is a folder or `builtin`, which is the default. Raises `InputError` for a damaged case."""
    builtin = _load_builtin() if not sources or BUILTIN in sources else []
    others = [case for source in sources if source != BUILTIN for case in find_cases(Path(source))]
    cases = by_id(builtin + others)
    twins = {case.twin: _find_twin(case, case.twin, cases) for case in cases.values() if case.twin}
    return Corpus(cases, twins, frozenset(case.id for case in builtin))


def find_cases(root: Path) -> list[Case]:
    if not root.is_dir():
        raise InputError(f"{root}: no such folder")
    cases = [case for folder in case_folders(root) for case in load_folder(folder)]
    if not cases:
        raise InputError(f"{root}: holds no case; a case is a folder with a {CASE_FILE}")
    return cases


def case_folders(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        # A link may lead back to a folder above it.
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(child for child in children if not child.startswith((".", "__MACOSX")))
        if CASE_FILE in files:
            children.clear()
            yield Path(folder)
        elif Path(folder, "input", "request.json").exists():
            raise InputError(f"{folder}: has an input folder but no {CASE_FILE}; the case is damaged")


def load_folder(folder: Path) -> list[Case]:
    document = load_json(folder / CASE_FILE)
    if isinstance(document, dict) and "schema_id" in document:
        return load_imported(folder, document)
    return [load_case(folder)]


def by_id(cases: Iterable[Case]) -> dict[str, Case]:
    found: dict[str, Case] = {}
    for case in sorted(cases, key=lambda case: case.id):
        if (first := found.setdefault(case.id, case)).digest != case.digest:
            raise InputError(f"{case.folder}: has the id {case.id!r}, and so does {first.folder}")
    return found


def _load_builtin() -> list[Case]:
    indexed = indexed_cases(CASES)
    cases = [load_case(CASES / case_id, trusted=digest) for case_id, digest in indexed.items()]
    for case, digest in zip(cases, indexed.values(), strict=True):
        if case.digest != digest:
            raise InputError(f"{case.folder}: is not the case that {INDEX_FILE} lists; the case is damaged")
    return cases


def _find_twin(case: Case, twin_id: str, cases: dict[str, Case]) -> Case:
    twin = cases.get(twin_id)
    beside = (case.folder or CASES).resolve().parent / twin_id.partition("/")[2]
    for folder in (beside, CASES / twin_id):
        if twin is None and (folder / CASE_FILE).is_file():
            twin = load_case(folder)
    if twin is None or twin.id != twin_id or twin.codes:
        raise InputError(
            f"{case.folder}: twin: there is no valid case {twin_id!r} beside it; the case is damaged"
        )
    return twin
