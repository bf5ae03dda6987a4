from importlib.metadata import version

import pytest

from shardcheck.impls.orbax import Orbax
from tests.helpers import cases_of, outcomes, run_suite


def test_the_suite():
    run = run_suite("--impl=orbax", "--impl-min-pass=190", "--impl-timeout=120")
    assert run.status == 0, run.output
    assert run.report["implementation"]["version"] == version("orbax-checkpoint")


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ({"dims": {"dp": 0, "tp": 0}, "order": ["tp", "dp"]}, "pass"),
        ({"dims": {"tp": 0}, "on": {"dp": 1}}, "pass"),
        ({"dims": {"tp": 1}}, "unsupported"),
        ({"dims": {"tp": 0}, "sections": [6, 6]}, "unsupported"),
        ({"dims": {"tp": 0}, "pad_to": 9}, "unsupported"),
    ],
)
@pytest.mark.parametrize("side", ["source", "target"])
def test_only_layouts_that_jax_can_express_are_put_to_it(side, rule, verdict):
    layout = {"mesh": {"dp": 2, "tp": 3}, "shard": [{"match": "*", **rule}]}
    cases = cases_of({"family": "a", "name": "b", "tensors": {"w": [12, 4]}, side: layout})
    assert outcomes(Orbax, cases)["a/b"].verdict == verdict
