"""mcore-bridge's export, on a sample: every case takes its ranks some seconds."""

from tests.helpers import run_suite


def test_it_exports_dense_and_sparse_models_and_refuses_a_save_that_lacks_a_tensor():
    patterns = (
        f"--impl-select=from-megatron-dist/to-hf-{each}*"
        for each in ("llama-t", "qwen3-moe-tp", "deepseek-v3-tp")
    )
    run = run_suite("--impl=mcore-bridge", *patterns, "--impl-min-pass=10")
    assert run.status == 0, run.output
