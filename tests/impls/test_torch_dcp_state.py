"""Resuming FSDP2 and Adam on another number of ranks."""

from tests.helpers import run_suite


def test_it_passes_every_frozen_case():
    run = run_suite("--impl=torch-dcp-state", "--impl-select=optimizer/*", "--impl-min-pass=8")
    assert run.status == 0 and {*run.verdicts.values()} == {"pass"}, run.output
