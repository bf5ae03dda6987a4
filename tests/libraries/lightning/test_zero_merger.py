"""Lightning's merger of ZeRO folders."""

from tests.helpers import run_suite


def test_it_passes_every_case():
    run = run_suite("--impl=lightning", "--impl-min-pass=130")
    assert run.status == 0, run.output
