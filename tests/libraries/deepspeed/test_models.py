"""DeepSpeed's converters on whole models, with and without the optimizer."""

import pytest

from tests.helpers import CHECKOUT, python, run_suite

FINDINGS = sorted((CHECKOUT / "findings").glob("deepspeed_universal_*.py"))


def test_ds_to_universal_passes_every_valid_case():
    run = run_suite("--impl=ds-to-universal", "--impl-min-pass=11")
    assert run.status == 0, run.output
    assert {r["verdict"] for r in run.results.values() if r["grade"] == "values"} == {"pass"}


def test_a_resumed_engine_has_everything_but_its_frozen_parameters():
    run = run_suite("--impl=deepspeed-resume", "--impl-select=optimizer/*", "--impl-min-pass=9")
    assert run.status == 0, run.output
    for name, result in run.results.items():
        if result["grade"] == "values":
            is_frozen = "frozen" in result["model"]
            assert (result["verdict"], result.get("cause")) == (
                ("wrong", "unwritten") if is_frozen else ("pass", None)
            ), name


@pytest.mark.parametrize("script", FINDINGS, ids=lambda path: path.stem)
def test_a_finding_still_shows_its_fault(script):
    done = python(script)
    assert (done.returncode, "actual:" in done.stdout) == (1, True), done.stderr
