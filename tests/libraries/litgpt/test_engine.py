"""The engine litgpt, with its library's own converter."""

import pytest

from tests.helpers import CHECKOUT, python, run_suite

SAMPLE = [
    "gemma",
    "gemma2",
    "gpt_neox",
    "mixtral",
]


def test_a_sample_of_models_fails_only_as_is_known():
    models = [f"--impl-model={name}" for name in SAMPLE]
    run = run_suite("--impl=litgpt", *models, "--impl-min-pass=3", "--impl-timeout=120")
    assert run.status == 0, run.output
    assert any("known_failure" in result for result in run.results.values())


@pytest.mark.parametrize("script", sorted((CHECKOUT / "findings").glob("litgpt_*.py")), ids=lambda p: p.stem)
def test_a_finding_still_shows_its_fault(script):
    done = python(script)
    assert (done.returncode, "actual:" in done.stdout) == (1, True), done.stderr
