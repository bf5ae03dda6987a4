"""mlx-lm's converter, judged by its engine, on a sample. The scoreboard runs every model."""

import mlx_lm  # noqa: F401

from tests.helpers import CHECKOUT, python, run_suite

CASE = "swept/hf-to-engine-"


def test_a_sample_passes_but_for_the_known_failures():
    expected = dict.fromkeys(("phi3", "mamba", "deepseek_v3", "qwen3_moe"), "pass")
    expected |= {"gemma2": "wrong", "opt": "unsupported"}
    run = run_suite("--impl=mlx-lm", "--impl-grade=values", *(f"--impl-model={model}" for model in expected))
    assert run.status == 0, run.output
    assert run.verdicts == {CASE + model: verdict for model, verdict in expected.items()}
    assert "sliding_window" in run.results[CASE + "gemma2"]["message"]


def test_a_rope_base_that_only_transformers_5_spells_is_seen_to_be_ignored():
    run = run_suite("--impl=mlx-lm", "--impl-model=olmo2", f"--impl-select={CASE}olmo2-rope_theta")
    result = run.results[CASE + "olmo2-rope_theta"]
    assert result["verdict"] == "wrong" and "ignores" in result["message"], run.output


def test_a_finding_still_holds():
    done = python(CHECKOUT / "findings/mlx_lm_ignores_rope_parameters.py")
    assert done.returncode == 1 and "as transformers 5 saves it" in done.stdout, done.stderr
