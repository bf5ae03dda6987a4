"""DeepSpeed's converters on whole models, with and without the optimizer."""

import pytest

from tests.helpers import CHECKOUT, python, run_suite

FINDINGS = sorted((CHECKOUT / "findings").glob("deepspeed_universal_*.py"))


def test_ds_to_universal_passes_every_valid_case_but_frozen_parameters_beneath_tp():
    run = run_suite("--impl=ds-to-universal", "--impl-min-pass=25")
    assert run.status == 0, run.output
    for name, result in run.results.items():
        if result["grade"] == "values" and result["verdict"] != "unsupported":
            assert result["verdict"] == ("refused" if "frozen" in name and "-tp" in name else "pass"), name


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


def test_zero_to_fp32_writes_no_part_of_a_model_that_lies_beneath_tp_or_ep():
    forms = "--impl-reads=zero2-parallel", "--impl-reads=zero3-parallel"
    run = run_suite("--impl=deepspeed", *forms, "--impl-select=zero-parallel/*", "--impl-grade=values")
    assert len(run.verdicts) >= 22 and {*run.verdicts.values()} == {"refused"}, run.output


def test_an_engine_with_no_tp_resumes_a_run_that_had_it():
    forms = (f"--impl-reads=zero{stage}-parallel:optimizer=adam" for stage in (2, 3))
    run = run_suite("--impl=deepspeed-resume", *forms, "--impl-select=zero-parallel/*", "--impl-min-pass=2")
    assert run.status == 0, run.output
