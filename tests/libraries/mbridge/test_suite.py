"""mbridge's export and import, on the frozen cases."""

import pytest

from tests.helpers import CHECKOUT, python, run_suite

OPTIONS = "--impl-select=from-*", "--impl-timeout=120"


def architectures_that_pass(run):
    passed = {result["model"] for result in run.results.values() if result["verdict"] == "pass"}
    return passed & {
        "llama",
        "qwen2",
        "qwen3-square",
        "mixtral",
        "qwen3-moe",
        "deepseek-v3",
        "glm4-moe-square",
    }


def test_export_fails_only_where_expert_tp_is_not_tp():
    run = run_suite("--impl=mbridge-export", "--impl-min-pass=20", *OPTIONS)
    assert run.status == 0, run.output
    assert len(architectures_that_pass(run)) >= 6
    crash = run.results["from-megatron-dist/to-hf-qwen3-moe-ep2-etp2"]
    assert crash["verdict"] == "crash" and "assert len(mcore_weights) == 1" in crash["message"]


def test_import_fails_only_on_a_tied_llamas_last_stage():
    run = run_suite("--impl=mbridge-import", "--impl-min-pass=18", *OPTIONS)
    assert run.status == 0, run.output
    assert len(architectures_that_pass(run)) >= 6
    assert "lm_head.weight" in run.results["from-hf/to-megatron-llama-tied-pp2"]["message"]


@pytest.mark.parametrize("script", sorted((CHECKOUT / "findings").glob("mbridge_*.py")), ids=lambda p: p.stem)
def test_a_finding_still_shows_its_fault(script):
    done = python(script)
    assert (done.returncode, "actual:" in done.stdout) == (1, True), done.stderr


def test_import_loads_deepseek_as_it_is_published():
    forms = "--impl-reads=hf:files=3", "--impl-writes=megatron:tp=1,pp=1,vpp=1,ep=2,etp=1"
    options = "--impl-model=deepseek-v3", "--impl-grade=values", "--impl-min-pass=2", "--impl-timeout=120"
    run = run_suite("--impl=mbridge-import", *forms, *options)
    assert run.status == 0, run.output
