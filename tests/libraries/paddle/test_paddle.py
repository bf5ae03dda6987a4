"""Real Paddle: the suite against it, its planner against ours, and the scripts that show its faults."""

import os
from collections import Counter

import pytest

from shardcheck.corpus.staging import staged
from shardcheck.impls.paddle import Paddle
from shardcheck.impls.reference import Reference
from shardcheck.kit.request import Request
from tests.helpers import CHECKOUT, cases_of, outcomes, python, run_suite
from tests.statements.programs import random_recipe

PROGRAMS = int(os.environ.get("SHARDCHECK_RANDOM_PROGRAMS", "200"))


def test_the_suite_passes_with_the_known_failures():
    run = run_suite("--impl=paddle", "--impl-min-pass=400")
    assert run.status == 0, run.output
    valid = [result for result in run.results.values() if result["grade"] == "values"]
    passed = Counter(
        r["operation"] for r in valid if r["verdict"] == "pass" and "statements" in r["features"]
    )
    assert passed["plan"] >= 25 and passed["reshard"] >= 30
    assert run.verdicts["transforms/rename-read-twice"] == "wrong"


@pytest.mark.filterwarnings("ignore:.*matches no tensor")
def test_paddle_plans_random_programs_as_the_reference_does_and_the_oracle_agrees():
    paddle = Paddle()
    for seed in range(PROGRAMS):
        (case,) = cases_of(random_recipe(seed, "plan"))
        with staged(case) as stage:
            request = Request.read(stage.input)
            theirs, ours = paddle.plan(request), Reference().plan(request)
        assert theirs == ours, (seed, case.request["statements"])
        assert outcomes(paddle, [case])[case.id].verdict == "pass", seed


@pytest.mark.parametrize(
    "script", sorted((CHECKOUT / "findings").glob("paddle_*.py")), ids=lambda path: path.stem
)
def test_a_finding_still_shows_its_fault(script):
    done = python(script)
    assert (done.returncode, "expected" in done.stdout, "actual" in done.stdout) == (1, True, True), (
        done.stderr
    )
