"""Runs as one self-contained HTML page."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from urllib.parse import urlencode

import jinja2

from shardcheck.contract.text import printable
from shardcheck.corpus.discovery import Corpus
from shardcheck.judge.outcome import FAILURES
from shardcheck.report.changes import KINDS, changes
from shardcheck.report.page_data import STANDINGS, PageData
from shardcheck.report.runs import MEANINGS, MIXED_CORPORA, Run, grades_of, titles_by_corpus
from shardcheck.report.scores import columns, conversions

# They become one script, in this order.
_SCRIPTS = ("data.js", "address.js", "filters.js", "tables.js", "pictures.js", "detail.js", "page.js")


def render(runs: Sequence[Run], corpus: Corpus, show_changes: bool = False) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = printable
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "\n".join(map(_asset, _SCRIPTS))
    found = changes(*runs) if show_changes else []
    keys = _address_keys(runs)
    rows = conversions(runs)

    def link(run: Run | None = None, **filters: str) -> str:
        """To the cases that these filters leave."""
        chosen = {
            "run": next((key for key, one in zip(keys, runs, strict=True) if one is run), ""),
            **filters,
        }
        return "#" + urlencode({name: printable(value) for name, value in chosen.items() if value})

    return environment.from_string(_asset("page.html")).render(
        runs=runs,
        corpora=titles_by_corpus(runs),
        mixed_corpora=MIXED_CORPORA,
        show_changes=show_changes,
        changes=Counter(change.kind for change in found),
        kinds=KINDS,
        conversions=rows,
        spoiling=[run for run in runs if any(row.run is run and row.has_wrong for row in rows)],
        architectures=columns(rows),
        grades=grades_of(runs),
        standings=STANDINGS,
        failures=FAILURES,
        meanings=MEANINGS,
        link=link,
        data=PageData(runs, corpus).build(keys, found),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _address_keys(runs: Sequence[Run]) -> list[str]:
    """Names without versions, so that a link outlasts the next run."""
    keys: list[str] = []
    for run in runs:
        key = printable(run.name) or "unnamed"
        while key in keys:
            key += "-again"
        keys.append(key)
    return keys


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")
