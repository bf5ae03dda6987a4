import json

import pytest
from scripts import scoreboard

from shardcheck.corpus.discovery import load_corpus
from shardcheck.impls import BUILTINS
from shardcheck.report.runs import load_runs
from tests.helpers import CHECKOUT
from tests.report.samples import Sloppy, report_of, write_cases, write_reports

FINDINGS = sorted((CHECKOUT / "findings").glob("*.py"))


def test_every_built_in_and_every_finding_is_measured():
    assert scoreboard.IMPLEMENTATIONS.keys() == BUILTINS.keys()
    libraries = {entry.library for entry in scoreboard.IMPLEMENTATIONS.values()}
    assert sorted(script for library in libraries for script in scoreboard.findings(library)) == FINDINGS


@pytest.mark.parametrize("script", FINDINGS, ids=lambda script: script.stem)
def test_a_finding_states_its_fault_and_does_without_shardcheck(script):
    assert scoreboard.headline(script).endswith(".")
    assert not any(f"{word} shardcheck" in script.read_text() for word in ("import", "from"))


@pytest.mark.parametrize(
    ("status", "output", "expected"),
    [
        (1, "expected 1\nactual 2", scoreboard.CONFIRMED),
        (0, "expected 1\nactual 1", scoreboard.FIXED),
        (1, "", scoreboard.BROKEN),
        (-9, "expected 1\nactual 2", scoreboard.BROKEN),
    ],
)
def test_a_script_that_dies_confirms_nothing(status, output, expected):
    assert scoreboard.conclusion(status, output) == expected


def test_kinds_of_failure_are_kept_apart(tmp_path):
    report = report_of(Sloppy)
    report["implementation"]["name"] = "orbax"
    failures = [
        ("values", "wrong", "Garbles."),
        ("values", "wrong", "Garbles."),
        ("values", "crash", "Trips: findings/a_b.py"),
        ("structure", "accepted", "Trusts."),
        ("structure", "crash", "Dies."),
    ]
    report["results"] = [
        report["results"][0] | {"case": f"a/{n}", "grade": grade, "verdict": verdict, "known_failure": reason}
        for n, (grade, verdict, reason) in enumerate(failures)
    ]
    sections = scoreboard.render(load_runs(write_reports(tmp_path, report)), {}).split("\n### ")[1:]
    assert {section.splitlines()[0]: section.splitlines()[-1] for section in sections} == {
        "Gives wrong data": "| orbax | Garbles. | 2 | `a/0` |",
        "Raises on valid input": "| orbax | Trips: [a_b.py](../findings/a_b.py) | 1 | `a/2` |",
        "Does not check this": "| orbax | Trusts. | 1 | `a/3` |",
        "Crashes on invalid input": "| orbax | Dies. | 1 | `a/4` |",
    }


@pytest.mark.parametrize(
    ("names", "outcomes", "status", "published"),
    [
        (BUILTINS, {}, 0, True),
        (["orbax"], {}, 0, False),
        (BUILTINS, {"orbax": scoreboard.SURPRISING}, 1, False),
    ],
)
def test_the_docs_get_only_a_whole_and_clean_scoreboard(
    tmp_path, monkeypatch, names, outcomes, status, published
):
    corpus = load_corpus([write_cases(tmp_path / "cases")])
    for name, value in {"BUILD": tmp_path, "CHECKOUT": tmp_path, "load_corpus": lambda: corpus}.items():
        monkeypatch.setattr(scoreboard, name, value)
    (tmp_path / "docs").mkdir()
    (tmp_path / "outcomes.json").write_text(json.dumps(outcomes))
    report = report_of(Sloppy)
    for name in names:
        (tmp_path / f"{name}.json").write_text(
            json.dumps(report | {"implementation": {"name": name, "version": "1"}})
        )
    assert (scoreboard.publish(), (tmp_path / "docs" / "scoreboard.md").exists()) == (status, published)
    assert (tmp_path / "scoreboard.html").exists()
