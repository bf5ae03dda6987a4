"""Ports against architectures, as Markdown."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from scripts.scoreboard.causes import Causes, ignored_setting

from shardcheck.judge.outcome import FAILURES, SKIPS
from shardcheck.models.catalogue import ARCHITECTURES
from shardcheck.report.markdown import escape, table
from shardcheck.report.runs import Result, Run
from shardcheck.report.scores import architecture_of

# A port's results on valid models, by architecture.
Port = Mapping[str, Sequence[Result]]
RIGHT, IGNORES, WRONG, RAISES, UNSUPPORTED = "✓", "≈", "✗", "!", "·"
_COLUMNS = [architecture.name for architecture in ARCHITECTURES]


def ports(runs: Mapping[str, Run]) -> dict[str, Port]:
    found: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for name, run in runs.items():
        for result in run.results.values():
            is_judged = result.grade in ("values", "settings") and result.verdict not in SKIPS
            if result.model and is_judged and name != "reference":
                found[name][architecture_of(result.model)].append(result)
    return {name: dict(sorted(port.items())) for name, port in found.items()}


def render(ports: Mapping[str, Port], causes: Causes) -> Iterator[str]:
    yield "## Ports by architectures"
    yield (
        f"{RIGHT} is right in every case. {WRONG} is a wrong answer with no error, and {RAISES} an error on "
        f"valid input, in at least one case. {IGNORES} is right until one setting is changed, which it "
        f"ignores or misreads. {UNSUPPORTED} is not supported, or has no case. A number in brackets is a "
        "cause in the tables below. The last column counts transformers' other architectures. "
        "[Each row's scope](#what-each-row-runs) says where settings were not changed."
    )
    rows = (
        [name, *(_cell(name, port.get(column, ()), causes) for column in _COLUMNS), _count_others(port)]
        for name, port in ports.items()
    )
    yield table(["Port", *_COLUMNS, "Others"], rows)
    yield "### Where the other architectures fail"
    rows = (
        [name, *(_others(name, port, mark, causes) for mark in (WRONG, RAISES))]
        for name, port in ports.items()
    )
    yield table(["Port", f"{WRONG} Wrong", f"{RAISES} Raises"], (row for row in rows if any(row[1:])))
    yield "### Settings that are ignored or misread"
    yield (
        "Engines often fix a setting that all published models share, so these are not counted as faults "
        "unless they have a script. After each setting is the number of architectures in which it fails."
    )
    rows = ([name, _settings(port)] for name, port in ports.items())
    yield table(["Port", "Settings"], (row for row in rows if row[1]))


def _mark(results: Sequence[Result]) -> tuple[str, list[Result]]:
    """With the failures that it rests on."""
    failures = [result for result in results if result.standing in FAILURES]
    if plain := [result for result in failures if result.grade == "values"]:
        return WRONG if any(result.verdict == "wrong" for result in plain) else RAISES, plain
    return IGNORES if failures else RIGHT if results else UNSUPPORTED, failures


def _cell(name: str, results: Sequence[Result], causes: Causes) -> str:
    mark, failures = _mark(results)
    return f"{mark} ({cited})" if (cited := causes.cite(name, failures)) else mark


def _count_others(port: Port) -> str:
    marks = Counter(_mark(results)[0] for name, results in port.items() if name not in _COLUMNS)
    return " ".join(f"{marks[m]}&nbsp;{m}" for m in (RIGHT, IGNORES, WRONG, RAISES) if marks[m])


def _others(name: str, port: Port, wanted: str, causes: Causes) -> str:
    marked = {other: _mark(results) for other, results in port.items() if other not in _COLUMNS}
    return ", ".join(
        f"{escape(other.removeprefix('own-'))} ({causes.cite(name, failures)})"
        for other, (mark, failures) in marked.items()
        if mark == wanted
    )


def _settings(port: Port) -> str:
    counts = Counter(
        setting
        for results in port.values()
        # Each kind of RoPE scaling has a case of its own.
        for setting in sorted({_without_kind(ignored_setting(result)) for result in results} - {""})
    )
    return ", ".join(f"`{setting}` {count}" for setting, count in counts.most_common())


def _without_kind(setting: str) -> str:
    return setting.partition(".")[0] if setting.startswith("rope_scaling.") else setting
