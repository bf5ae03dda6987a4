"""Model cases, recipes, a report and known failures from before 0.2.0, and the converters of that time.

make_models.py wrote the files. Add to them; edit one only by an upgrade step that CHANGELOG.md gives.
"""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import shardcheck
from shardcheck.corpus.discovery import load_corpus
from shardcheck.report import markdown, page
from shardcheck.report.runs import load_runs
from tests.helpers import cli, run_suite

FILES = Path(__file__).with_name("models")
REPORTED = {r["case"]: r["verdict"] for r in json.loads((FILES / "report.json").read_text())["results"]}
PROGRAM = shlex.join([sys.executable, "converters.py"])


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(FILES, tmp_path / "project")


@pytest.mark.parametrize(
    "options",
    [
        ["--impl=converters.py:Merger"],
        [f"--impl=cmd:{PROGRAM}"],
        [f"--impl=run:{PROGRAM} {{input}} {{model}} {{output}}", "--impl-reads=dcp", "--impl-writes=hf"],
    ],
    ids=["class", "protocol", "command"],
)
def test_its_converters_pass_its_cases(project, options):
    run = run_suite(*options, "--impl-cases=cases", cwd=project)
    assert (run.status, run.verdicts) == (0, dict.fromkeys(REPORTED, "pass"))


def test_its_known_failures_hold_and_are_written_back_as_they_were(project):
    files = "--impl-known-failures=known.toml", "--impl-write-known-failures=known.toml"
    impl = "--impl=converters.py:FirstRankOnly"
    run = run_suite(impl, "--impl-cases=cases", "--impl-min-pass=0", *files, cwd=project)
    assert (run.status, run.verdicts) == (0, REPORTED)
    assert (project / "known.toml").read_text() == (FILES / "known.toml").read_text()


def test_its_recipes_still_make_its_cases(project):
    done = cli("verify", "cases", cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr


def test_its_report_opens():
    runs = load_runs([FILES / "report.json"])
    assert {case: result.verdict for case, result in runs[0].results.items()} == REPORTED
    assert all(case in markdown.render(runs) for case in REPORTED)
    assert "transformer.wte.weight" in page.render(runs, load_corpus([FILES / "cases"]))


def test_check_as_it_was_documented():
    shardcheck.check(lambda request: request.checkpoint, model="llama-tied", reads="hf", writes="hf")
    with pytest.raises(AssertionError, match="wrong"):
        shardcheck.check(lambda request: request.state_dict(0), FILES / "own.toml")
