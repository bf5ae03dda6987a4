"""The form vllm, its files and its seeded bugs. tests/libraries/vllm checks them against real vLLM."""

import shutil
from dataclasses import replace

import pytest
from safetensors.numpy import load_file, save_file

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_model
from shardcheck.mutants.bugs import model_vllm_scales
from shardcheck.mutants.catalogue import catalogue
from shardcheck.reference.models.converting import convert_model
from tests.model_helpers import model_case, outcome_of


def held(model, form, **changes):
    form = Form.parse(form)
    spec = builtin_model(model)
    return form.hold(form.dress(replace(spec, config={**spec.config, **changes}).describe())).ranks


def test_spare_layers_go_before_the_last_stage_and_spare_experts_to_the_first_ranks():
    ranks = held("qwen3-moe", "vllm:pp=4", num_hidden_layers=10)
    assert [sum(name.endswith("o_proj.weight") for name in rank) for rank in ranks] == [2, 3, 3, 2]
    ranks = held("qwen3-moe", "vllm:tp=4,ep=4", num_experts=10)
    assert [rank["model.layers.0.mlp.experts.routed_experts.w2_weight"].shape[0] for rank in ranks] == [
        3,
        3,
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("model", "changes", "form", "reason"),
    [
        ("llama", {}, "vllm:tp=3", "4 attention heads do not divide among 3 ranks"),
        ("llama-many-heads", {}, "vllm:tp=4", "6 KV heads neither divide"),
        ("llama-many-heads", {}, "vllm:tp=3", "padded to 128"),
        ("llama", {}, "vllm:pp=3", "one of 3 stages empty"),
        ("llama", {}, "vllm:ep=2", "no experts"),
        ("llama-buffer", {}, "vllm", "ema_decay has no role"),
        ("mixtral", {}, "vllm:tp=4,ep=2", "1 or a multiple of 4"),
        ("mixtral", {}, "vllm:ep=7", "6 experts are too few"),
        ("gpt-oss", {}, "vllm:ep=3", "20 rows to divide by 3"),
        ("deepseek-v3", {"tie_word_embeddings": True}, "vllm", "never ties"),
        ("qwen3-next", {}, "vllm:tp=4", "2 key heads do not divide"),
        ("qwen3-vl", {}, "vllm:tp=4", "tower's 2 heads do not divide"),
        ("llama", {}, "vllm:pad_experts=8", "no experts"),
        ("qwen3-moe-blocks", {}, "vllm:pad_experts=8,quant=awq", "padded for a kernel is not described"),
        ("llama-blocks", {"intermediate_size": 384}, "vllm:tp=2,quant=fp8-block", "128 or 256 would do"),
        ("llama-blocks", {"intermediate_size": 384}, "vllm:tp=2,quant=awq", "128 or 256 would do"),
        ("gpt-oss-square-blocks", {"num_key_value_heads": 4}, "vllm:tp=4,quant=mxfp4", "leave rank 2 none"),
    ],
)
def test_what_vllm_cannot_have_is_refused_with_the_reason(model, changes, form, reason):
    with pytest.raises(Refusal, match=reason):
        held(model, form, **changes)


def test_a_cut_through_a_packed_word_is_refused_with_the_sizes_that_would_do():
    with pytest.raises(Refusal, match=r"cut at 4 along axis 0.*qweight stands for 8.*8 would do"):
        held("llama-blocks", "vllm:tp=2,quant=awq", head_dim=4)


@pytest.mark.parametrize("kind", ["fp8-block", "fp8-tensor", "gptq", "awq", "pack-quantized", "mxfp4"])
def test_a_quantised_source_can_be_cut_anew_and_dequantised(kind):
    model = "gpt-oss-odd-blocks" if kind == "mxfp4" else "llama-square-blocks"
    for target in (f"vllm:quant={kind}", "hf"):
        assert (
            outcome_of(convert_model, model_case(model, f"vllm:tp=2,quant={kind}", target)).verdict == "pass"
        )


def test_no_case_asks_for_what_vllm_has_dropped():
    with pytest.raises(InputError, match=r"holds .*g_idx, and vllm:quant=gptq does not"):
        model_case("llama-square-blocks", "vllm:quant=gptq", "hf:quant=gptq")


def rewritten(change):
    def copy(request):
        shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True)
        path = request.output / "model-rank-0-part-0.safetensors"
        tensors = load_file(path)
        change(tensors, path)
        if tensors:
            save_file(tensors, path)

    return copy


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors, path: None, ""),
        (lambda tensors, path: (tensors.clear(), path.unlink()), "nothing for rank 0"),
        (lambda tensors, path: tensors.pop("model.layers.0.self_attn.attn._k_scale"), "_k_scale, a scalar 1"),
        (lambda tensors, path: shutil.copy(path, str(path).replace("part-0", "part-1")), "the same key"),
        (
            lambda tensors, path: tensors.update(
                {"model.embed_tokens.weight": tensors.pop("lm_head.weight")}
            ),
            "under the key lm_head.weight",
        ),
    ],
)
def test_files_that_vllm_would_not_load_are_wrong(change, message):
    outcome = outcome_of(rewritten(change), model_case("qwen2-tied", "vllm:tp=2", "vllm:tp=2"))
    assert outcome.verdict == ("wrong" if message else "pass") and message in outcome.message


@pytest.mark.parametrize(
    "bug", [b for b in catalogue() if b.spec.startswith(model_vllm_scales.__name__)], ids=lambda bug: bug.name
)
def test_scales_that_stay_behind_are_caught_with_the_cause_named(bug):
    source, target = bug.implementation.reads, bug.implementation.writes
    model = "gpt-oss-square-blocks" if "mxfp4" in source else "llama-square-blocks"
    outcome = outcome_of(bug.implementation().convert_model, model_case(model, source, f"{target},tp=2"))
    assert (outcome.verdict, outcome.cause) == ("wrong", *bug.causes)
