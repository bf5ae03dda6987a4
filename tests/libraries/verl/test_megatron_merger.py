from tests.helpers import run_suite


def test_the_megatron_merger_fails_only_by_misnaming_mixtrals_experts():
    run = run_suite("--impl=verl-megatron", "--impl-select=from-*", "--impl-min-pass=30")
    assert run.status == 0, run.output
    assert run.results["from-megatron-dist/to-hf-mixtral-ep3"]["cause"] == "misnamed"
