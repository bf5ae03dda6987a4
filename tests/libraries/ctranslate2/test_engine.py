"""The engine ctranslate2, with its library's own converter."""

import pytest

from tests.helpers import CHECKOUT, python, run_suite

SAMPLE = [
    "gpt2",
    "gemma2",
    "mistral",
    "llama-tied",
]


def test_a_sample_of_models_fails_only_as_is_known():
    models = [f"--impl-model={name}" for name in SAMPLE]
    run = run_suite("--impl=ctranslate2", *models, "--impl-min-pass=2", "--impl-timeout=120")
    assert run.status == 0, run.output
    assert any("known_failure" in result for result in run.results.values())


@pytest.mark.parametrize(
    "script", sorted((CHECKOUT / "findings").glob("ctranslate2_*.py")), ids=lambda p: p.stem
)
def test_a_finding_still_shows_its_fault(script):
    done = python(script)
    assert (done.returncode, "actual:" in done.stdout) == (1, True), done.stderr
