"""Runs as GitHub-flavoured Markdown, for a README or a CI summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from shardcheck.contract.operations import ALL_GRADES
from shardcheck.contract.text import printable
from shardcheck.judge.outcome import FAILURES, VERDICTS
from shardcheck.report.changes import changes, headline
from shardcheck.report.runs import MEANINGS, NOT_CHECKED, Run, Tally, corpus_warning, grades_of

# GitHub drops a step summary of more than 1 MiB.
_MOST_ROWS, _LONGEST_MESSAGE = 50, 200
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# An underscore inside a word is plain. The last two would start a bare link.
_MARKUP = re.compile(r"[&<>\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render(runs: Sequence[Run], show_changes: bool = False) -> str:
    warning = corpus_warning(runs)
    blocks = [f"> **Warning.** {escape(warning)}"] if warning else []
    blocks += [_grade_table(runs), _legend(runs)]
    blocks += [f"For {escape(run.title)}, {escape(run.fuzzing)}" for run in runs if run.fuzzing]
    if show_changes:
        blocks += _changes(*runs)
    blocks += ["### By family", _family_table(runs)]
    if not show_changes:
        blocks += [block for run in runs for block in _new_failures(run)]
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    """Text that stays text, on one line, anywhere but at the start of a block."""
    return _MARKUP.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), printable(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _grade_table(runs: Sequence[Run]) -> str:
    verdicts = _other_verdicts(runs)
    rows = (
        [
            escape(run.title),
            *(_score(run.tally(grade)) for grade in grades_of(runs)),
            *(str(run.tally()[verdict] or "") for verdict in verdicts),
        ]
        for run in runs
    )
    return table(["Implementation", *grades_of(runs), *verdicts], rows)


def _legend(runs: Sequence[Run]) -> str:
    grades = ", ".join(f"`{grade}` ({MEANINGS[grade]})" for grade in grades_of(runs))
    verdicts = "".join(f" `{verdict}`: {MEANINGS[verdict]}." for verdict in _other_verdicts(runs))
    return f"Passes out of the cases that it took, by grade: {grades}.{verdicts}"


def _other_verdicts(runs: Sequence[Run]) -> list[str]:
    return [verdict for verdict in (*VERDICTS[1:], NOT_CHECKED) if any(run.tally()[verdict] for run in runs)]


def _score(tally: Tally) -> str:
    if not tally.taken:
        return NOT_CHECKED if tally[NOT_CHECKED] else "declined" if tally["unsupported"] else "-"
    return f"{tally['pass']}/{tally.taken}" + f" (**{tally.failed} failed**)" * bool(tally.failed)


def _family_table(runs: Sequence[Run]) -> str:
    groups = {
        (result.family, ALL_GRADES.index(result.grade)) for run in runs for result in run.results.values()
    }
    rows = (
        [escape(family), ALL_GRADES[grade], *(_score(run.tally(ALL_GRADES[grade], family)) for run in runs)]
        for family, grade in sorted(groups)
    )
    return table(["Family", "Grade", *(escape(run.title) for run in runs)], rows)


def _changes(old: Run, new: Run) -> Iterator[str]:
    found = changes(old, new)
    yield f"### Changes from {escape(old.title)} to {escape(new.title)}"
    yield f"{headline(found)}."
    rows = [[c.kind, escape(c.case), c.before or "-", c.after or "-", _brief(c.message)] for c in found]
    yield from _capped(["Change", "Case", "Before", "After", "Message"], rows)


def _new_failures(run: Run) -> Iterator[str]:
    rows = [
        [escape(result.case), result.verdict, _brief(result.message)]
        for result in run.results.values()
        if result.verdict in FAILURES and not result.known_failure
    ]
    if rows:
        yield f"### Unexpected failures of {escape(run.title)}"
        yield from _capped(["Case", "Verdict", "Message"], rows)


def _capped(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield table(header, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        yield f"And {len(rows) - _MOST_ROWS} more; the HTML page lists them all."


def _brief(message: str) -> str:
    line = message.partition("\n")[0]
    return escape(line[:_LONGEST_MESSAGE]) + "..." * (len(line) > _LONGEST_MESSAGE)
