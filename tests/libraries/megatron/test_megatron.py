from importlib.metadata import version

import pytest

from shardcheck.impls.megatron import _grid
from shardcheck.kit.request import Request
from tests.helpers import cases_of, run_suite


def test_the_suite_on_real_ranks():
    run = run_suite("--impl=megatron", "--impl-min-pass=280", "--impl-timeout=120")
    assert run.status == 0, run.output
    assert run.report["implementation"]["version"] == version("megatron-core")
    # The save is ours, so Megatron is never asked about what only a save could notice.
    assert run.verdicts["structure/rows-sibling-dtype-last"] == "unsupported"


def test_its_own_save():
    """A part of the corpus, since each save starts processes. The scoreboard runs all of it."""
    run = run_suite(
        "--impl=megatron-save", "--impl-select=uneven/*", "--impl-min-pass=20", "--impl-timeout=120"
    )
    assert run.status == 0, run.output


@pytest.mark.parametrize(
    ("shape", "dims", "expected"),
    [
        ([4, 6], {"dp": 0, "tp": 1}, (2, 3)),
        ([4, 6], {"tp": 1}, (1, 3)),
        ([4, 6], {"tp": 0}, None),
        ([], {}, ()),
    ],
)
def test_an_even_cut_is_declared_so_that_megatron_checks_it(shape, dims, expected):
    target = {"mesh": {"dp": 2, "tp": 3}, "shard": [{"match": "*", "dims": dims}]}
    (case,) = cases_of({"family": "a", "name": "b", "tensors": {"w": shape}, "target": target})
    assert _grid(Request(None, case.request).targets) == expected
