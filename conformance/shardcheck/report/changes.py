"""What changed between two runs."""

from dataclasses import dataclass

from shardcheck.judge.outcome import FAILURES
from shardcheck.report.runs import Result, Run

# Worst news first.
KINDS = ("regressed", "changed", "fixed", "added", "removed")


@dataclass(frozen=True)
class Change:
    kind: str
    case: str
    before: str | None
    after: str | None
    # The first line of the later message.
    message: str


def changes(old: Run, new: Run) -> list[Change]:
    """The cases whose verdict differs."""
    found = []
    for case in sorted({*old.results, *new.results}):
        before, after = (_verdict(run.results.get(case)) for run in (old, new))
        if before != after:
            message = new.results[case].message.partition("\n")[0] if after else ""
            found.append(Change(_kind(before, after), case, before, after, message))
    return sorted(found, key=lambda change: KINDS.index(change.kind))


def headline(found: list[Change]) -> str:
    kinds = [change.kind for change in found]
    return ", ".join(f"{kinds.count(kind)} {kind}" for kind in KINDS if kind in kinds) or "No verdict changed"


def _verdict(result: Result | None) -> str | None:
    return result.verdict if result else None


def _kind(before: str | None, after: str | None) -> str:
    if before is None or after is None:
        return "removed" if before else "added"
    if after == "pass":
        return "fixed"
    newly_failing = after in FAILURES and before not in FAILURES
    return "regressed" if before == "pass" or newly_failing else "changed"
