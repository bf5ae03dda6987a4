"""Writing the pages from the reports that are kept."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from scripts.scoreboard import document, measuring
from scripts.scoreboard.catalogue import CHECKOUT, CONFIRMED, FIXED, ROWS, SCRIPTS

from shardcheck.corpus.discovery import load_corpus
from shardcheck.impls import known_failures_file
from shardcheck.judge.outcome import FAILURES
from shardcheck.report import page
from shardcheck.report.runs import Result, Run, load_runs
from shardcheck.runner import known_failures
from shardcheck.runner.known_failures import KnownFailure

PUBLISHED = CHECKOUT / "docs" / "scoreboard.md"


def publish(partial: bool = False) -> int:
    """Unless `partial`, the docs get the page only if all is measured, and as the known failures say."""
    outcomes, corpus = measuring.outcomes(), load_corpus()
    runs, problems = {}, []
    for name in ROWS:
        if run := _merged(name):
            known = _known_failures(name, run)
            runs[name] = replace(run, results={c: _with_reason(r, known) for c, r in run.results.items()})
            problems += [f"{name}: {surprise}" for surprise in _surprises(name, run, known)]
        if not all(report.exists() for report in measuring.reports_of(name)):
            problems.append(f"{name}: not measured")
    for script in SCRIPTS:
        if (outcome := outcomes.get(script.stem, "not run")) not in (CONFIRMED, FIXED):
            problems.append(f"{script.stem}: {outcome}")
    for problem in problems:
        print(problem, file=sys.stderr)
    if runs:
        text = document.render(runs, outcomes, corpus, _unfinished())
        (measuring.BUILD / "scoreboard.md").write_text(text, encoding="utf-8")
        (measuring.BUILD / "scoreboard.html").write_text(page.render([*runs.values()], corpus), "utf-8")
        print(f"wrote scoreboard.md and scoreboard.html in {measuring.BUILD}, which has the logs too")
        if partial or not problems:
            PUBLISHED.write_text(text, encoding="utf-8")
            print("wrote docs/scoreboard.md")
    return int(bool(problems))


def _unfinished() -> list[str]:
    return [name for name in ROWS if len({report.exists() for report in measuring.reports_of(name)}) > 1]


def _merged(name: str) -> Run | None:
    parts = [load_runs([report])[0] for report in measuring.reports_of(name) if report.exists()]
    results = {case: result for part in parts for case, result in part.results.items()}
    return replace(parts[0], name=name, results=results) if parts else None


def _known_failures(name: str, run: Run) -> dict[str, KnownFailure]:
    """Those of today, so that a failure can be explained without measuring again."""
    file = known_failures_file(name)
    entries = known_failures.read(file, run.version) if file else []
    return {entry.case: entry for entry in entries if entry.holds_for(run.version)}


def _with_reason(result: Result, known: dict[str, KnownFailure]) -> Result:
    entry = known.get(result.case)
    return replace(result, known_failure=entry.reason if entry and entry.verdict == result.verdict else "")


def _surprises(name: str, run: Run, known: dict[str, KnownFailure]) -> Iterator[str]:
    if run.tally()["pass"] < ROWS[name].min_pass:
        yield f"{run.tally()['pass']} cases passed, and {ROWS[name].min_pass} should"
    for case, result in run.results.items():
        listed = known[case].verdict if case in known else None
        if result.verdict != listed and (listed or result.verdict in FAILURES):
            yield f"{case}: {result.verdict}, where the known failures have {listed or 'nothing'}"
