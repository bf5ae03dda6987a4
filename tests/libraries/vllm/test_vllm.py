"""Real vLLM: the suite against it, its files and its limits against ours, and the scripts for its faults."""

import json

import pytest
import torch

from shardcheck.contract.errors import Refusal
from shardcheck.forms.conversion import by_rank, conversion_of
from shardcheck.forms.form import Form
from shardcheck.forms.quant import QUANT
from shardcheck.impls.vllm import Vllm
from shardcheck.impls.vllm.playing import model_loader, playing
from shardcheck.models.catalogue import builtin_model, describe
from shardcheck.systems.vllm import fixture as container
from shardcheck.systems.vllm.layout import places
from shardcheck.tensors.arrays import to_numpy
from tests.helpers import CHECKOUT, python, run_suite
from tests.model_helpers import diff_as_model, model_case, outcome_of, staged_model

SAVED = [
    ("llama-tied", "vllm:tp=2,pp=2"),
    ("qwen2", "vllm:tp=4"),
    ("mixtral", "vllm:tp=2"),
    ("qwen3-moe", "vllm:ep=3"),
    ("deepseek-v3", "vllm:tp=2,pp=2,ep=2"),
    ("deepseek-v3-no-query-rank", "vllm"),
    ("glm4-moe", "vllm:tp=2,ep=4"),
    ("gpt-oss", "vllm:tp=2"),
    ("qwen3-next", "vllm:tp=2,pp=2"),
    ("gemma3", "vllm:tp=2,pp=2"),
    ("gemma3-square", "vllm:pp=2"),
    ("qwen3-vl-square", "vllm:tp=2,pp=2"),
]


def contents(tensors):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}


def folder_of(root, settings, place):
    return root / f"dp-{place.dp}" if settings["ep"] > settings["tp"] else root


def test_the_suite_passes_with_the_known_failures():
    run = run_suite("--impl=vllm", "--impl-select=from-hf/*")
    assert run.status == 0, run.output
    passed = [r for r in run.results.values() if r["grade"] == "values" and r["verdict"] == "pass"]
    unfrozen = {"qwen3-next", "gemma3", "gemma3-square", "qwen3-vl-square"}
    assert {r["model"] for r in passed} >= {model for model, _ in SAVED} - unfrozen | {"qwen3"}
    assert sum("reload" in r["features"] for r in passed) >= 6
    assert sum("the buffers" in r["judged"] for r in passed) >= 7
    assert sum("pad_experts=16" in r["target_form"] for r in passed) >= 9
    for kind in QUANT.choices:
        assert sum(f"quant={kind}" in r["target_form"] for r in passed) >= 4
    assert run.verdicts["from-hf/to-vllm-llama-tp2-no-k-proj"] == "accepted"


@pytest.mark.parametrize(("model", "form"), SAVED)
def test_we_read_the_sharded_state_that_it_saves(tmp_path, model, form):
    case, given = staged_model(tmp_path / "case", model, "hf", form)
    target = conversion_of(case.request).target
    for place in places(settings := target.form.settings):
        with playing(given / "checkpoint", settings, place) as rank:
            rank.load(given / "checkpoint")
            (folder := folder_of(tmp_path / "saved", settings, place)).mkdir(parents=True, exist_ok=True)
            model_loader.ShardedStateLoader.save_model(rank.model, str(folder), max_size=20_000)
    assert contents(container.read(tmp_path / "saved", target).tensors) == contents(case.tensors)
    result = diff_as_model(tmp_path / "saved", given / "checkpoint")
    assert result["equal"], result


@pytest.mark.parametrize(("model", "form"), SAVED)
def test_it_loads_the_sharded_state_that_we_write(tmp_path, model, form):
    case, given = staged_model(tmp_path, model, form, form)
    settings, ranks = Form.parse(form).settings, []
    for place in places(settings):
        folder = folder_of(given / "checkpoint", settings, place)
        with playing(folder, settings, place, "sharded_state") as rank:
            rank.load(folder)
        ranks.append({name: to_numpy(value.data) for name, value in rank.model.named_parameters()})
    assert contents(by_rank(ranks)) == contents(case.tensors)


@pytest.mark.parametrize(
    ("model", "changes", "form", "theirs"),
    [
        ("llama", {}, "vllm:tp=3", "must be divisible by tensor parallel size"),
        ("llama", {}, "vllm:tp=2,ep=2", "Number of experts in the model must be greater than 0"),
        ("llama-many-heads", {}, "vllm:tp=4", None),
        ("llama-many-heads", {}, "vllm:tp=3", "128 is not divisible by 3"),
        ("llama", {"intermediate_size": 42}, "vllm:tp=4", None),
        ("mixtral", {"intermediate_size": 22}, "vllm:tp=4", None),
        ("qwen3-moe", {"num_experts": 2}, "vllm:tp=4", "greater than the number of experts"),
        ("glm4-moe-square", {}, "vllm:pp=2", "No Glm4MoE layer"),
        ("gpt-oss", {}, "vllm:tp=4", "by zero"),
        ("qwen3-vl", {}, "vllm:tp=4", "2 is not divisible by 4"),
        ("llama-blocks", {"intermediate_size": 384}, "vllm:tp=2,quant=fp8-block", "block_k = 128"),
        ("llama-blocks", {"intermediate_size": 384}, "vllm:tp=2,quant=pack-quantized", "128"),
        ("qwen3-blocks", {}, "vllm:quant=gptq", "float32 is not supported"),
        ("qwen3-moe-blocks", {}, "vllm:quant=fp8-tensor", "no attribute 'num_bits'"),
    ],
)
def test_it_cannot_build_what_the_form_refuses(tmp_path, model, changes, form, theirs):
    form = Form.parse(form)
    dressed = form.dress(describe({**builtin_model(model).config, **changes}))
    with pytest.raises(Refusal):
        form.hold(dressed)
    (tmp_path / "config.json").write_text(json.dumps(dressed.config))
    errors = AssertionError, ValueError, AttributeError, RuntimeError, ZeroDivisionError
    with pytest.raises(errors, match=theirs), playing(tmp_path, form.settings, places(form.settings)[0]):
        pass


def test_a_second_load_that_does_nothing_is_seen(monkeypatch):
    load = model_loader.DefaultModelLoader.load_weights

    def only_once(self, model, config):
        if torch.isnan(model.lm_head.weight).all():
            load(self, model, config)

    monkeypatch.setattr(model_loader.DefaultModelLoader, "load_weights", only_once)
    case = model_case("llama", "hf", "vllm:tp=2", reload=True)
    outcome = outcome_of(Vllm().convert_model, case, features=Vllm.features)
    assert (outcome.verdict, outcome.cause) == ("wrong", "stale")


def test_a_wake_that_restores_no_buffers_is_seen(monkeypatch):
    # A woken engine shares RoPE's table with every later one in this process.
    monkeypatch.setattr("vllm.model_executor.layers.rotary_embedding._ROPE_DICT", {})
    monkeypatch.setattr("vllm.v1.worker.gpu_worker.Worker.wake_up", lambda self: None)
    case = model_case("llama", "hf", "vllm", reload=True, sleep=True)
    outcome = outcome_of(Vllm().convert_model, case, features=Vllm.features)
    assert (outcome.verdict, outcome.cause) == ("wrong", "lost_in_sleep")
    assert "cos_sin_cache" in outcome.message


@pytest.mark.parametrize("script", sorted((CHECKOUT / "findings").glob("vllm_*.py")), ids=lambda p: p.stem)
def test_a_finding_still_shows_its_fault(script):
    done = python(script)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "expected" in done.stdout and "actual" in done.stdout
