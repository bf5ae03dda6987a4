"""Runs as one self-contained HTML page."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from shardcheck.contract.operations import GRADES
from shardcheck.contract.text import printable
from shardcheck.corpus.discovery import Corpus
from shardcheck.judge.outcome import FAILURES, VERDICTS
from shardcheck.report.changes import changes, headline
from shardcheck.report.pictures import Panel, Pictures
from shardcheck.report.runs import MEANINGS, Result, Run, corpus_warning

_LONGEST_MESSAGE = 4000
_NOT_AT_HAND = "No picture: this case was not at hand. Give its folder to `shardcheck report` with --cases."
_OTHER_CORPUS = (
    "No picture: this report comes from another corpus than the one at hand, where the case may differ. "
    "Give `shardcheck report` the run's --impl-cases folders with --cases."
)


def render(runs: Sequence[Run], corpus: Corpus, show_changes: bool = False) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = printable
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = _asset("page.js")
    found = changes(*runs) if show_changes else None
    return environment.from_string(_asset("page.html")).render(
        runs=runs,
        warning=corpus_warning(runs),
        changes=found,
        headline=headline(found or []),
        grades=GRADES,
        verdicts=VERDICTS,
        meanings=MEANINGS,
        data=_Data(runs, corpus).build(),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


class _Data:
    """What page.js reads. Most texts and pictures recur, so results point into one pool of them."""

    def __init__(self, runs: Sequence[Run], corpus: Corpus) -> None:
        self._runs, self._corpus, self._digest = runs, corpus, corpus.digest
        self._pool: dict[str, int] = {}
        self._panels: dict[Panel, int] = {}

    def build(self) -> dict[str, Any]:
        cases = [self._case(case_id) for case_id in sorted({c for run in self._runs for c in run.results})]
        return {
            "runs": [printable(run.title) for run in self._runs],
            "grades": GRADES,
            "verdicts": VERDICTS,
            "failures": FAILURES,
            "meanings": MEANINGS,
            "cases": cases,
            "pool": [json.loads(entry) for entry in self._pool],
        }

    def _case(self, case_id: str) -> dict[str, Any]:
        results = [run.results.get(case_id) for run in self._runs]
        known = [result for result in results if result]
        case = self._corpus.cases.get(case_id)
        pictures = Pictures(case, self._corpus.twins.get(case.twin or "")) if case else None
        purposes = [result.purpose for result in known] + [case.purpose if case else ""]
        return {
            "id": printable(case_id),
            "operation": printable(known[0].operation),
            "grade": known[0].grade,
            "features": _shown(known[0].features),
            "codes": _shown(known[0].codes),
            "purpose": printable(next(filter(None, purposes), "")),
            "results": [
                self._result(result, run, pictures) if result else None
                for result, run in zip(results, self._runs, strict=True)
            ],
        }

    def _result(self, result: Result, run: Run, pictures: Pictures | None) -> list[int]:
        """In the order that `unpack` in page.js expects."""
        message = result.message[:_LONGEST_MESSAGE] + " ..." * (len(result.message) > _LONGEST_MESSAGE)
        if pictures and run.corpus_digest == self._digest:
            statements, panels = pictures.as_asked(result, run.declared)
        else:
            statements, panels = "", [Panel("", note=_OTHER_CORPUS if pictures else _NOT_AT_HAND)]
        fields = [
            result.verdict,
            message,
            result.cause,
            result.known_failure,
            # Around the case's id, a run's commands are all the same.
            result.rerun.split(result.case) if result.case else [result.rerun],
            statements,
            [self._panel(panel) for panel in panels],
        ]
        return [self._pooled(value) for value in fields]

    def _panel(self, panel: Panel) -> int:
        if panel not in self._panels:
            grids = [self._pooled(vars(grid)) for grid in panel.grids]
            self._panels[panel] = self._pooled({**vars(panel), "grids": grids})
        return self._panels[panel]

    def _pooled(self, value: Any) -> int:
        return self._pool.setdefault(json.dumps(_shown(value)), len(self._pool))


def _shown(value: Any) -> Any:
    """With every invisible or direction-changing character spelt out."""
    if isinstance(value, str):
        return value if value.isprintable() else printable(value, keep="\n")
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items()}
    return [_shown(item) for item in value] if isinstance(value, list | tuple) else value


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")
