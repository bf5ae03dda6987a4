"""The last lines of a run with an engine, or on many of transformers' models: one for each that fails."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardcheck.contract.operations import ALL_GRADES, SETTINGS
from shardcheck.judge.outcome import FAILURES
from shardcheck.layouts.grouping import grouped
from shardcheck.models.catalogue import builtin_models

Result = Mapping[str, Any]
_LONGEST = 200


def failing_models(results: Sequence[Result]) -> Iterator[str]:
    results = [result for result in results if "model" in result]
    has_engine = any("logits" in result["features"] for result in results)
    if not has_engine and len({result["model"] for result in results} - builtin_models().keys()) < 2:
        return
    for grade in ALL_GRADES:
        failed = [result for result in results if result["grade"] == grade and result["verdict"] in FAILURES]
        if failed:
            yield f"\nmodels that fail {grade}:"
        width = max((len(result["model"]) for result in failed), default=0)
        for own in sorted(grouped(failed, lambda result: result["model"]), key=lambda own: own[0]["model"]):
            said = _settings(own) if grade == SETTINGS else f"{own[0]['verdict']}: {_reason(own[0])}"
            known = " (known)" * all("known_failure" in result for result in own)
            yield f"  {own[0]['model']:{width}}  {said}{known}"


def _settings(results: Sequence[Result]) -> str:
    """A case's id ends with its setting."""
    names = (result["case"].rpartition("-")[2] for result in results)
    return _reason(results[0]) if len(results) == 1 and "cause" in results[0] else ", ".join(names)


def _reason(result: Result) -> str:
    causes = re.findall(r"^likely cause: (.*)", result["message"], re.MULTILINE)
    return str((causes or result["message"].splitlines() or [""])[0][:_LONGEST])
