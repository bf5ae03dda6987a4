"""accelerate's `merge-weights` on whole models."""

from tests.helpers import run_suite


def test_it_passes_every_case_that_it_can_be_held_to():
    run = run_suite("--impl=accelerate", "--impl-min-pass=60")
    assert run.status == 0, run.output
    assert {r["verdict"] for r in run.results.values() if r["grade"] != "structure"} == {"pass"}
