from tests.helpers import run_suite


def test_the_suite_finds_the_short_block_fault_of_transformers():
    run = run_suite("--impl=transformers-dequantise", "--impl-min-pass=17")
    assert run.status == 0, run.output
    assert run.results["quantised/fp8-block-to-hf-llama-short-blocks"]["cause"] == "scales_misplaced"


def test_the_suite_against_compressed_tensors():
    run = run_suite("--impl=compressed-tensors", "--impl-min-pass=16")
    assert run.status == 0, run.output
