"""transformers' load, save and tensor-parallel load on whole models."""

import pytest

from tests.helpers import run_suite


@pytest.mark.parametrize("name", ["transformers-load", "transformers-save", "transformers-tp"])
def test_it_has_no_unknown_failure(name):
    run = run_suite(f"--impl={name}", "--impl-select=from-*", "--impl-min-pass=20")
    assert run.status == 0, run.output
