"""Report files, loaded and counted."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from shardcheck.authoring.restating import Declaration
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import grades_shown
from shardcheck.contract.text import load_json
from shardcheck.judge.outcome import FAILURES
from shardcheck.layouts.grouping import grouped

NOT_CHECKED = "not checked"
MIXED_CORPORA = "These reports come from different corpora, so their counts do not compare"
MEANINGS = {
    "values": "valid input",
    "settings": "one setting changed",
    "structure": "impossible layouts",
    "integrity": "damaged bytes",
    "pass": "right tensors, or a refusal where one is due",
    "wrong": "gave wrong data",
    "accepted": "answered input that must be refused",
    "refused": "refused valid input, or gave the wrong code",
    "crash": "raised an unexpected error, or died",
    "timeout": "gave no answer in time",
    "unsupported": "declined the case",
    "unproven": "nothing shows that it is right, as when its valid twin failed",
    NOT_CHECKED: "accepted invalid input, or crashed on it; outside the totals",
}


@dataclass(frozen=True)
class Result:
    """An entry of a report's `results`; report.schema.json describes the fields."""

    case: str
    operation: str
    grade: str
    features: tuple[str, ...]
    codes: tuple[str, ...]
    verdict: str
    message: str
    purpose: str = ""
    known_failure: str = ""
    rerun: str = ""
    cause: str = ""
    wrong_elements: Mapping[str, list[int]] = field(default_factory=dict)
    model: str = ""
    source_form: str = ""
    target_form: str = ""
    wrong_tensors: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        return self.case.partition("/")[0]

    @property
    def standing(self) -> str:
        """The verdict, unless it only shows that the input was not checked, which few libraries promise."""
        unchecked = self.verdict == "accepted" or (self.verdict == "crash" and self.grade != "values")
        return NOT_CHECKED if unchecked else self.verdict


@dataclass(frozen=True)
class Run:
    """One report file."""

    name: str
    version: str
    corpus_digest: str
    results: Mapping[str, Result]
    # A sentence on the generated cases, which are not among the results; empty if there were none.
    fuzzing: str = ""
    # None where the report does not say.
    declared: Declaration | None = None

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def corpus(self) -> str:
        """Enough of the digest for a person to tell two apart."""
        return self.corpus_digest.removeprefix("sha256:")[:12]

    def tally(self, grade: str | None = None, family: str | None = None) -> "Tally":
        return Tally(
            result.standing
            for result in self.results.values()
            if grade in (None, result.grade) and family in (None, result.family)
        )


class Tally(Counter[str]):
    """How many cases got each `Result.standing`."""

    @property
    def taken(self) -> int:
        """Those that count, and that it did not decline."""
        return self.total() - self[NOT_CHECKED] - self["unsupported"]

    @property
    def failed(self) -> int:
        return sum(self[verdict] for verdict in FAILURES)


def load_runs(paths: Sequence[Path]) -> list[Run]:
    """Runs of one name and version are told apart by their files."""
    runs = [_load(path) for path in paths]
    titles = Counter(run.title for run in runs)
    short = len({path.name for path in paths}) == len(paths)
    return [
        replace(run, version=f"{run.version} ({path.name if short else path})".strip())
        if titles[run.title] > 1
        else run
        for run, path in zip(runs, paths, strict=True)
    ]


def grades_of(runs: Sequence[Run]) -> tuple[str, ...]:
    return grades_shown(result.grade for run in runs for result in run.results.values())


def titles_by_corpus(runs: Iterable[Run]) -> list[str]:
    """A phrase for each corpus, with the runs that come from it."""
    groups = grouped(runs, lambda run: run.corpus_digest)
    return [f"{', '.join(run.title for run in group)} on {group[0].corpus}" for group in groups]


def corpus_warning(runs: Iterable[Run]) -> str | None:
    corpora = titles_by_corpus(runs)
    return f"{MIXED_CORPORA}: {'; '.join(corpora)}." if corpora[1:] else None


def _load(path: Path) -> Run:
    document = load_json(path)
    if isinstance(document, dict) and not document.keys() & {"implementation", "results"}:
        raise InputError(f"{path}: is not a report from pytest --impl-report")
    schemas.validate(document, "report", path)
    results: dict[str, Result] = {}
    for index, entry in enumerate(document["results"]):
        known = {key: value for key, value in entry.items() if key in Result.__dataclass_fields__}
        result = msgspec.convert(known, Result)
        if results.setdefault(result.case, result) is not result:
            raise InputError(f"{path}: results[{index}].case: {result.case!r} is listed twice")
    implementation = document["implementation"]
    fuzzing = _describe_fuzzing(document["fuzz"]) if "fuzz" in document else ""
    declared = msgspec.convert(implementation.get("declared"), Declaration | None)
    name, version = implementation["name"], implementation["version"]
    return Run(name, version, document["corpus_digest"], results, fuzzing, declared)


def _describe_fuzzing(fuzz: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in fuzz["verdicts"].items())
    outcome = f"FAILED ({fuzz['failure']['verdict']})" if "failure" in fuzz else "found no failure"
    return f"fuzzing with seed {fuzz['seed']} {outcome}: {counts or 'no cases'}."
