"""The converters, judged by the engine, on a sample. The scoreboard runs every model."""

import shlex
import sys

import pytest

from shardcheck.impls.engines.llama_cpp import logits
from shardcheck.impls.llama_cpp.converters import SETTING, source_folder
from tests.helpers import CHECKOUT, python, run_suite

CASE = "swept/hf-to-engine-"


def verdicts(*options, models):
    run = run_suite(*options, "--impl-grade=values", *(f"--impl-model={model}" for model in models))
    return run, {result["model"]: result["verdict"] for result in run.results.values()}


def command(*before):
    script = shlex.join([sys.executable, *before, str(source_folder() / "convert_hf_to_gguf.py")])
    spec = f"--impl=run:{script} {{input}} --outtype f32 --outfile {{output}}"
    return spec, "--impl-reads=hf", "--impl-engine=llama-cpp"


def test_a_sample_passes_but_for_the_known_failures():
    expected = dict.fromkeys(("gemma2", "glm4", "gpt2", "mamba2", "deepseek_v3", "qwen3_moe"), "pass")
    expected |= {"mistral": "wrong", "opt": "unsupported"}
    run, actual = verdicts("--impl=convert-hf-to-gguf", models=expected)
    assert (run.status, actual) == (0, expected), run.output
    assert "sliding_window" in run.results[CASE + "mistral"]["message"]


def test_a_family_with_a_sentencepiece_file_needs_no_wrapper():
    run, actual = verdicts(*command(), models=["phi3"])
    assert actual == {"phi3": "pass"}, run.output


def test_another_family_needs_only_the_stand_in_for_its_hash():
    run, actual = verdicts(*command(), models=["olmo2"])
    assert actual == {"olmo2": "crash"} and "BPE pre-tokenizer was not recognized" in run.output
    run, actual = verdicts(*command("-m", "shardcheck.impls.llama_cpp.converters"), models=["olmo2"])
    assert actual == {"olmo2": "pass"}, run.output


def test_an_adapter_is_run_on_its_base():
    run, actual = verdicts("--impl=convert-lora-to-gguf", models=["llama"])
    assert run.status == 0, run.output
    assert (actual["llama"], actual["llama-square"]) == ("pass", "wrong")


def test_a_file_that_does_not_load_gets_the_reason(tmp_path):
    (tmp_path / "model.bin").write_bytes(b"not a model at all")
    with pytest.raises(RuntimeError, match="invalid magic"):
        logits(tmp_path / "model.bin", [1])
    with pytest.raises(ValueError, match="holds 0 GGUF models"):
        logits(tmp_path, [1])


def test_without_the_scripts_it_names_the_setting(tmp_path):
    run = run_suite("--impl=convert-hf-to-gguf", env={SETTING: str(tmp_path)})
    assert run.status == 4 and f"set {SETTING} to a checkout" in run.output


def test_a_finding_still_holds():
    done = python(CHECKOUT / "findings/llama_cpp_bamba_rotates_wrong_pairs.py")
    assert done.returncode == 1 and "as saved" in done.stdout, done.stderr
