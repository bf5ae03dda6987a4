"""New vocabulary goes only to implementations that declare it."""

import pytest
from hypothesis import HealthCheck, given, settings

from shardcheck.corpus.features.opt_in import EVERYTHING, OPT_IN
from shardcheck.impls.reference import Reference
from shardcheck.strategies.generating import recipes_with_cases
from tests.helpers import cases_of, outcomes

STACK = {
    "tensors": {"{a,b}": {"shape": [2], "dtype": "float16"}},
    "statements": ["a, b -> s, stack=0"],
    "defect": {"kind": "edit_statement", "line": 1, "to": "a, c -> s, stack=0"},
}


@pytest.mark.parametrize(
    ("declared", "lacking"),
    [
        (None, "stack"),
        (["standard"], "stack"),
        (["statements", "float16"], "stack"),
        (["stack", "statements"], "float16"),
        (["standard", "stack"], None),
        (["stack", "statements", "float16"], None),
    ],
)
def test_who_gets_a_case(declared, lacking):
    judged = outcomes(type("Declaring", (Reference,), {"features": declared}), cases_of(STACK))
    expected = ("unsupported", f"does not declare {lacking}") if lacking else ("pass",)
    assert [(o.verdict, o.message)[: len(expected)] for o in judged.values()] == [expected] * 2


@pytest.mark.parametrize("declared", [None, EVERYTHING])
def test_who_gets_generated_cases(declared):
    met = set()

    @settings(
        max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
    )
    @given(recipes_with_cases(["plan"], "values", declared, None))
    def generate(drawn):
        (case,) = drawn[1]
        met.update(case.features)
        assert outcomes(Reference, [case])[case.id].verdict == "pass"

    generate()
    assert len(met & OPT_IN) >= 6 if declared else not met & OPT_IN
