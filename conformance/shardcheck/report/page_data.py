"""What the page's script reads."""

import json
from collections.abc import Sequence
from typing import Any

from shardcheck.compare.causes import CAUSES
from shardcheck.contract.text import printable
from shardcheck.corpus.discovery import Corpus
from shardcheck.judge.outcome import FAILURES, VERDICTS
from shardcheck.report.changes import KINDS, Change
from shardcheck.report.model_picture import draw_model
from shardcheck.report.pictures import Panel, Pictures
from shardcheck.report.runs import MEANINGS, NOT_CHECKED, Result, Run, grades_of
from shardcheck.report.scores import filters_of, forms_of

STANDINGS = (*(verdict for verdict in VERDICTS if verdict != "accepted"), NOT_CHECKED)
_LONGEST_MESSAGE = 4000
_NOT_AT_HAND = "No picture: this case was not at hand. Give its folder to `shardcheck report` with --cases."
_OTHER_CORPUS = (
    "No picture: this report comes from another corpus than the one at hand, where the case may differ. "
    "Give `shardcheck report` the run's --impl-cases folders with --cases."
)
_NO_WRONG_TENSOR = "No picture: a model is drawn only where the result names wrong tensors."


class PageData:
    """Most texts and pictures recur, so results point into one pool of them."""

    def __init__(self, runs: Sequence[Run], corpus: Corpus) -> None:
        self._runs, self._corpus, self._digest = runs, corpus, corpus.digest
        self._pool: dict[str, int] = {}
        self._panels: dict[Panel, int] = {}

    def build(self, keys: Sequence[str], changes: Sequence[Change]) -> dict[str, Any]:
        kinds = {change.case: change.kind for change in changes}
        ids = sorted({case for run in self._runs for case in run.results})
        cases = [self._case(case) | ({"change": kinds[case]} if case in kinds else {}) for case in ids]
        return {
            "runs": [printable(run.title) for run in self._runs],
            "keys": keys,
            "grades": grades_of(self._runs),
            "verdicts": VERDICTS,
            "standings": STANDINGS,
            "failures": FAILURES,
            "meanings": MEANINGS,
            "changes": KINDS,
            "cases": cases,
            "pool": [json.loads(entry) for entry in self._pool],
        }

    def _case(self, case_id: str) -> dict[str, Any]:
        results = [run.results.get(case_id) for run in self._runs]
        known = [result for result in results if result]
        first, case = known[0], self._corpus.cases.get(case_id)
        pictures = Pictures(case, self._corpus.twins.get(case.twin or "")) if case else None
        purposes = [result.purpose for result in known] + [case.purpose if case else ""]
        model = {
            "models": filters_of(first.model),
            "forms": forms_of(first),
            "conversion": f"{first.model}: {first.source_form} \N{RIGHTWARDS ARROW} {first.target_form}",
        }
        return {
            "id": printable(case_id),
            "operation": printable(first.operation),
            "grade": first.grade,
            "features": _shown(first.features),
            "codes": _shown(first.codes),
            "purpose": printable(next(filter(None, purposes), "")),
            **(_shown(model, keep="") if first.model else {}),
            "results": [
                self._result(result, run, pictures) if result else None
                for result, run in zip(results, self._runs, strict=True)
            ],
        }

    def _result(self, result: Result, run: Run, pictures: Pictures | None) -> list[int]:
        """In the order that `unpack` in data.js expects."""
        message = result.message[:_LONGEST_MESSAGE] + " ..." * (len(result.message) > _LONGEST_MESSAGE)
        statements, panels = self._pictures(result, run, pictures)
        fields = [
            (result.verdict, result.standing),
            message,
            CAUSES.get(result.cause, result.cause),
            result.known_failure,
            # Around the case's id, a run's commands are all the same.
            result.rerun.split(result.case) if result.case else [result.rerun],
            statements,
            panels,
            " ".join([*result.wrong_tensors, *result.wrong_elements]),
        ]
        return [self._pooled(value) for value in fields]

    def _pictures(self, result: Result, run: Run, pictures: Pictures | None) -> tuple[str, list[int]]:
        if result.wrong_tensors:
            return "", [self._pooled(vars(draw_model(result)))]
        if result.model:
            statements, panels = "", [Panel("", note=_NO_WRONG_TENSOR)]
        elif pictures and run.corpus_digest == self._digest:
            statements, panels = pictures.as_asked(result, run.declared)
        else:
            statements, panels = "", [Panel("", note=_OTHER_CORPUS if pictures else _NOT_AT_HAND)]
        return statements, [self._panel(panel) for panel in panels]

    def _panel(self, panel: Panel) -> int:
        if panel not in self._panels:
            grids = [self._pooled(vars(grid)) for grid in panel.grids]
            self._panels[panel] = self._pooled({**vars(panel), "grids": grids})
        return self._panels[panel]

    def _pooled(self, value: Any) -> int:
        return self._pool.setdefault(json.dumps(_shown(value)), len(self._pool))


def _shown(value: Any, keep: str = "\n") -> Any:
    """With every invisible or direction-changing character spelt out."""
    if isinstance(value, str):
        return value if value.isprintable() else printable(value, keep=keep)
    if isinstance(value, dict):
        return {key: _shown(item, keep) for key, item in value.items()}
    return [_shown(item, keep) for item in value] if isinstance(value, list | tuple) else value
