"""XTuner's merger of ZeRO folders."""

from tests.helpers import CHECKOUT, python, run_suite


def test_it_fails_only_by_rounding_buffers():
    run = run_suite("--impl=xtuner", "--impl-min-pass=110")
    assert run.status == 0, run.output
    assert {result["cause"] for result in run.results.values() if result["verdict"] == "wrong"} == {
        "dtype_changed"
    }


def test_the_finding_still_shows_its_fault():
    done = python(CHECKOUT / "findings/xtuner_buffers_become_float16.py")
    assert (done.returncode, "actual:" in done.stdout) == (1, True), done.stderr
