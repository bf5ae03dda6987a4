"""A report that release 0.1.0 wrote, on the case beside it.

In reports/: `shardcheck new cases/rows/to-columns.toml --out cases`, then
`pytest --impl=transposer.py:Transposer --impl-cases=cases --impl-report=report.json`.
"""

from pathlib import Path

from shardcheck.corpus.discovery import load_corpus
from shardcheck.report import markdown, page
from shardcheck.report.runs import load_runs

FILES = Path(__file__).with_name("reports")


def test_it_opens_and_its_pictures_say_what_it_does_not_record():
    runs = load_runs([FILES / "report.json"])
    assert {case: result.verdict for case, result in runs[0].results.items()} == {"rows/to-columns": "wrong"}
    assert "rows/to-columns" in markdown.render(runs)
    html = page.render(runs, load_corpus([FILES / "cases"]))
    assert "w float32 [4, 6]" in html and "does not say whether the implementation declared" in html
