"""A part of the corpus keeps this quick. The scoreboard runs all of it."""

import pytest

from shardcheck.impls.meshes import mesh_tensors
from shardcheck.impls.torch_dtensor import _placements
from shardcheck.kit.request import Request
from tests.helpers import cases_of, run_suite

SELECTED = ["even/*", "tiles/*", "dtypes/*", "integrity/rows-*", "integrity/replicas-*"]


def test_the_suite_on_real_ranks():
    selection = [f"--impl-select={pattern}" for pattern in SELECTED]
    run = run_suite("--impl=torch-dtensor", "--impl-min-pass=45", "--impl-timeout=120", *selection)
    assert run.status == 0, run.output
    passed = [result for result in run.results.values() if result["verdict"] == "pass"]
    assert sum(result["grade"] == "values" for result in passed) >= 40
    # Damage reaches DCP's own files, although no rank is given all of ours.
    assert any(result["grade"] == "integrity" for result in passed)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"dims": {"tp": 1}}, [None, (1, 1)]),
        ({"dims": {"dp": 0, "tp": 0}}, [(0, 1), (0, 1)]),
        ({"dims": {"dp": 0, "tp": 0}, "order": ["tp", "dp"]}, [(0, 3), (0, 1)]),
        ({"dims": {"dp": 0, "tp": 1}, "order": ["tp", "dp"]}, [(0, 1), (1, 1)]),
        ({"dims": {"tp": 0}, "sections": [6, 6]}, [None, (0, 2)]),
    ],
)
def test_placements_by_dimension_and_split_factor(rule, expected):
    source = {"mesh": {"dp": 2, "tp": 3}, "shard": [{"match": "*", **rule}]}
    (case,) = cases_of({"family": "a", "name": "b", "tensors": {"w": [12, 6]}, "source": source})
    request = Request(None, case.request)
    (tensor,) = mesh_tensors(request, "source_layout", request.fragments)
    found = [
        None if p.is_replicate() else (p.dim, getattr(p, "split_factor", 1)) for p in _placements(tensor)
    ]
    assert found == expected
