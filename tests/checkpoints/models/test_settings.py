"""The suite, `diff` and `diff --as-model` give one verdict on what a config means."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from shardcheck.models.settings.comparison import Saved, compare
from tests.checkpoints.models.editing import GONE, edit_config, edit_weights
from tests.model_helpers import model_case, outcome_of

LINEAR = {"rope_type": "linear", "factor": 2.0}
OWN_ROPE = {"rope_type": "default", "rope_theta": 500.0}


def judged(model, **changes):
    def convert(request):
        edit_config(shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True), **changes)

    return outcome_of(convert, model_case(model, "hf"))


@pytest.mark.parametrize(
    ("model", "changes", "key"),
    [
        ("llama", {"rope_scaling": LINEAR}, "factor"),
        ("llama", {"rope_parameters": OWN_ROPE, "rope_scaling": LINEAR}, "factor"),
        # The old spelling takes the whole table's place, so the base becomes the default.
        (
            "llama",
            {"rope_theta": GONE, "rope_parameters": OWN_ROPE, "rope_scaling": {"type": "default"}},
            "rope_theta",
        ),
        ("llama", {"rope_parameters": OWN_ROPE | {"rope_theta": 9.0}}, "rope_theta"),
        ("llama", {"eos_token_id": 3}, "eos_token_id"),
        ("llama", {"pad_token_id": 0}, "pad_token_id"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"architectures": ["FSDPLlamaForCausalLM"]}, "architectures"),
        ("llama", {"dtype": "bfloat16"}, "dtype"),
        ("llama", {"dtype": GONE, "torch_dtype": "float16"}, "dtype"),
        ("qwen2", {"dtype": "float16"}, "dtype"),
        ("qwen2", {"eos_token_id": GONE}, "eos_token_id"),
        ("qwen3-moe", {"norm_topk_prob": GONE}, "norm_topk_prob"),
        ("qwen3-moe", {"num_experts_per_tok": GONE}, "num_experts_per_tok"),
        ("gpt-oss", {"rope_scaling": GONE}, "factor"),
        ("gpt-oss", {"sliding_window": GONE}, "sliding_window"),
        ("mixtral", {"sliding_window": 4}, "sliding_window"),
        ("deepseek-v3", {"num_nextn_predict_layers": 1}, "num_nextn_predict_layers"),
    ],
)
def test_another_model(model, changes, key, saved, original, diff):
    outcome = judged(model, **changes)
    assert (outcome.verdict, outcome.cause) == ("wrong", "config_changed") and key in outcome.message
    changed = edit_config(saved(model), **changes)
    for as_model in (False, True):
        assert (
            f"config.json/{key}"
            in diff(original(model, "hf"), changed, as_model=as_model)["different_values"]
        )


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("llama", {"rope_theta": GONE, "rope_parameters": OWN_ROPE, "rope_scaling": None}),
        ("llama", {"hidden_act": GONE, "mlp_bias": GONE, "attention_dropout": 0.0, "pad_token_id": None}),
        ("llama", {"dtype": GONE, "torch_dtype": GONE, "architectures": GONE, "eos_token_id": [2]}),
        ("llama", {"torch_dtype": "bfloat16", "torchscript": False, "quantization_config": None}),
        ("qwen2", {"head_dim": GONE, "sliding_window": 32768, "layer_types": ["full_attention"] * 2}),
        ("mixtral", {"num_experts_per_tok": GONE}),
        ("deepseek-v3", {"head_dim": GONE, "qk_head_dim": 14, "rope_interleave": True}),
    ],
)
def test_the_same_model(model, changes, saved, original, diff):
    outcome = judged(model, **changes)
    assert outcome.verdict == "pass", outcome.message
    changed = edit_config(saved(model), **changes)
    for as_model in (False, True):
        assert diff(original(model, "hf"), changed, as_model=as_model)["equal"]


def test_a_head_size_whose_default_is_another(saved, diff, run):
    assert "head_dim is 128, not 6" in judged("qwen3-square", head_dim=GONE).message
    pair = saved("qwen3-square"), edit_config(saved("qwen3-square"), head_dim=GONE)
    assert not diff(*pair, as_model=False)["equal"]
    assert run("diff", *pair, "--as-model").status


def test_a_number_that_transformers_refuses(saved, diff):
    assert "transformers cannot read it: max_pos" in judged("llama", max_position_embeddings=64.0).message
    changed = edit_config(saved("llama"), max_position_embeddings=64.0)
    assert not diff(saved("llama"), changed, as_model=False)["equal"]


def test_a_dtype_counts_only_where_it_rounds(original, saved, diff):
    rounding = edit_config(saved("llama"), dtype="bfloat16")
    assert not diff(saved("llama"), rounding, "--rtol", "1e-6", as_model=False)["equal"]
    assert not diff(original("llama", "megatron"), rounding)["equal"]
    assert diff(rounding, rounding)["equal"]
    # No loader casts a trainer's own files by the config beside them.
    assert diff(edit_config(saved("llama", "dcp"), dtype="bfloat16"), saved("llama"))["equal"]
    assert diff(saved("qwen2"), edit_config(saved("qwen2"), dtype="float32"))["equal"]
    widened = edit_weights(saved("qwen2"), lambda held: held.update({n: t.float() for n, t in held.items()}))
    assert diff(edit_config(saved("qwen2"), dtype="float32"), widened)["equal"]


def test_without_a_dtype_the_first_weight_gives_it(saved, diff):
    def mixed():
        head = "lm_head.weight"
        return edit_weights(saved("llama"), lambda held: held.update({head: held[head].to(torch.bfloat16)}))

    assert not diff(mixed(), edit_config(mixed(), dtype=GONE, torch_dtype=GONE))["equal"]


def test_a_saved_digest_keeps_the_config(saved, run, diff, tmp_path):
    (digest := tmp_path / "a.json").write_text(run("digest", saved("llama"), "--json").out)
    assert diff(digest, edit_config(saved("llama"), hidden_act=GONE), as_model=False)["equal"]
    assert not diff(digest, edit_config(saved("llama"), rope_theta=GONE), as_model=False)["equal"]
    older = json.loads(digest.read_text())
    del older["parts"]["config.json"]["config"]
    digest.write_text(json.dumps(older))
    assert diff(digest, saved("llama"), as_model=False)["equal"]
    assert not diff(digest, edit_config(saved("llama"), hidden_act=GONE), as_model=False)["equal"]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"hidden_act": "silu"}, {}),
        ({"num_experts": 4}, {"num_local_experts": 4}),
        ({"causal": True}, {"causal": 1}),
        ({"rope_parameters": OWN_ROPE, "rope_scaling": LINEAR}, {"rope_parameters": OWN_ROPE | LINEAR}),
    ],
)
def test_of_an_unknown_architecture_every_difference_counts(a, b):
    assert compare(*(Saved({"model_type": "in-house", **each}) for each in (a, b))).different


def test_a_built_in_architecture_imports_no_library(saved):
    pair = [str(saved("llama")), str(edit_config(saved("llama"), hidden_act=GONE))]
    code = f"""
import sys
from shardcheck.commands.diff.comparison import diff
assert diff(*{pair})["equal"] and not {{"torch", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_too_many_layers_are_refused(saved, run):
    deep = edit_config(saved("qwen2"), num_hidden_layers=100_000)
    for options in ([], ["--as-model"]):
        run("diff", saved("qwen2"), deep, *options).assert_refused("num_hidden_layers", "limit of 10000")
    assert "limit of 10000" in judged("qwen2", num_hidden_layers=10**9).message
