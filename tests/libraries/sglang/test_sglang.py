"""Real SGLang: the suite against its loader, and the script for its fault."""

import pytest

from shardcheck.impls.sglang import Sglang
from shardcheck.impls.sglang.playing import MODULES
from tests.helpers import CHECKOUT, python, run_suite
from tests.model_helpers import model_case, outcome_of, relatives


def test_the_suite_passes_with_the_known_failures():
    run = run_suite("--impl=sglang")
    assert run.status == 0, run.output
    passed = {result["model"] for result in run.results.values() if result["verdict"] == "pass"}
    assert passed >= {"llama", "llama-tied", "qwen2", "qwen3", "qwen3-moe", "mixtral-square", "glm4-moe"}
    assert run.verdicts["from-hf/to-vllm-gpt-oss-tp2"] == "unsupported"


@pytest.mark.parametrize("kind", sorted(MODULES.keys() & relatives().keys()))
def test_it_holds_a_relative_as_vllm_does(kind):
    case = model_case(target="vllm:tp=2", **relatives()[kind].recipe_keys())
    outcome = outcome_of(Sglang().convert_model, case)
    assert outcome.verdict == "pass", outcome.message


def test_the_finding_still_shows_its_fault():
    done = python(CHECKOUT / "findings/sglang_mixtral_ignores_head_dim.py")
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "expected" in done.stdout and "actual" in done.stdout
