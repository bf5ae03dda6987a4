"""verl's FSDP merger, by its own command line and as a built-in implementation."""

import pytest

from tests.helpers import CHECKOUT, python, run_suite

COMMAND = "python -m verl.model_merger merge --backend fsdp --local_dir {input} --target_dir {output}"


def test_its_command_fails_only_by_its_two_faults_and_by_what_it_does_not_check():
    options = "--impl-reads=verl-fsdp", "--impl-writes=hf", "--impl-output-dtype=bfloat16"
    run = run_suite(f"--impl=run:{COMMAND}", *options)
    assert 60 <= len(run.results) <= 130, run.output
    for name, result in run.results.items():
        found = result["verdict"], result.get("cause")
        has_router_bias = result["model"].startswith(("deepseek-v3", "glm4-moe"))
        if result["grade"] == "structure":
            assert found == ("accepted", None), name
        elif result["grade"] == "integrity":
            assert found == ("unproven" if has_router_bias else "pass", None), name
        elif has_router_bias:
            assert found == ("wrong", "dtype_changed"), name
            assert "e_score_correction_bias was cast to bfloat16" in result["message"].splitlines()[0]
        elif result["model"] == "gemma3-settings":
            assert result["verdict"] == "wrong" and "sliding_window" in result["message"], name
        elif result["model"] != "llama-buffer":
            assert found == ("pass", None), name
    one_shard = run.results["from-verl-fsdp/to-hf-llama-buffer-world4"]
    assert one_shard["cause"] == "shard_only" and "is only rank 0's shard" in one_shard["message"]


def test_the_built_in_has_no_unknown_failure():
    run = run_suite("--impl=verl", "--impl-min-pass=50")
    assert run.status == 0, run.output


@pytest.mark.parametrize("script", sorted((CHECKOUT / "findings").glob("verl_*.py")), ids=lambda p: p.stem)
def test_a_finding_still_shows_its_fault(script):
    done = python(script)
    assert (done.returncode, "actual:" in done.stdout) == (1, True), done.stderr
