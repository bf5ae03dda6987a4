"""One number for each cause of a failure. Faults come first, in the order of their tables."""

import re
from collections.abc import Iterable, Mapping

from scripts.scoreboard.catalogue import CONFIRMED, FAULTS, Fault

from shardcheck.judge.outcome import FAILURES
from shardcheck.report.runs import Result, Run

UNEXPLAINED = "Not yet explained."
_BY_SCRIPT = {script: fault for fault in FAULTS for script in fault.scripts}


def fault_of(result: Result) -> Fault | None:
    named = re.search(r"findings/(\w+)\.py", result.known_failure)
    return _BY_SCRIPT[named[1]] if named else None


def ignored_setting(result: Result) -> str:
    """Which one, if the case is an engine's with one setting changed, and it failed."""
    is_one = result.grade == "settings" and "logits" in result.features and result.standing in FAILURES
    return result.case.rpartition("-")[2] if is_one else ""


class Causes:
    def __init__(self, runs: Mapping[str, Run], outcomes: Mapping[str, str]) -> None:
        self.counted = [
            fault
            for fault in FAULTS
            if fault.standing == "undisputed" and CONFIRMED in map(outcomes.get, fault.scripts)
        ]
        self.published = [fault for fault in self.counted if fault.published]
        self.unpublished = [fault for fault in self.counted if not fault.published]
        self.uncounted = [fault for fault in FAULTS if fault not in self.counted]
        # By row and reason, the failures that have no script.
        self.others: dict[tuple[str, str], list[Result]] = {}
        for name, run in runs.items():
            for result in run.results.values():
                if result.standing in FAILURES and not (fault_of(result) or ignored_setting(result)):
                    self.others.setdefault((name, result.known_failure or UNEXPLAINED), []).append(result)
        ordered = [*self.published, *self.unpublished, *self.uncounted, *self.others]
        self.numbers = {cause: number for number, cause in enumerate(ordered, 1)}

    def cite(self, name: str, failures: Iterable[Result]) -> str:
        """Their numbers. That of a fault leads to its script."""
        causes = {fault_of(result) or (name, result.known_failure or UNEXPLAINED) for result in failures}
        return ", ".join(
            f"[{self.numbers[cause]}](../findings/{cause.scripts[0]}.py)"
            if isinstance(cause, Fault)
            else str(self.numbers[cause])
            for cause in sorted(causes & self.numbers.keys(), key=self.numbers.__getitem__)
        )
