"""The suite, `diff` and `diff --as-model` give one verdict on what a config means."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch

from shardcheck import check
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
        ("llama", {"dtype": "bfloat16"}, "dtype"),
        ("llama", {"dtype": GONE, "torch_dtype": "float16"}, "dtype"),
        ("qwen2", {"dtype": "float16"}, "dtype"),
        ("qwen2", {"eos_token_id": GONE}, "eos_token_id"),
        ("qwen3-moe", {"norm_topk_prob": GONE}, "norm_topk_prob"),
        ("qwen3-moe", {"num_experts_per_tok": GONE}, "num_experts_per_tok"),
        ("gpt-oss", {"rope_scaling": GONE}, "factor"),
        ("gpt-oss", {"sliding_window": GONE}, "sliding_window"),
        ("mixtral", {"sliding_window": 4}, "sliding_window"),
        ("llama-scaled", {"rope_scaling": GONE}, "factor"),
        ("llama-settings", {"rope_parameters": GONE, "rope_theta": 300.0}, "beta_fast"),
        ("qwen2-settings", {"use_sliding_window": GONE}, "layer_types"),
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
        ("llama", {"dtype": None, "torch_dtype": None}),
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


def test_another_class(saved, diff):
    wrapped = {"architectures": ["FSDPLlamaForCausalLM"]}
    assert "architectures is" in judged("llama", **wrapped).message
    assert not diff(saved("llama"), edit_config(saved("llama"), **wrapped), as_model=False)["equal"]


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


def without_mtp(folder):
    def drop(held):
        for name in [name for name in held if ".layers.2." in name]:
            del held[name]

    return edit_weights(folder, drop)


@pytest.mark.parametrize(
    ("count", "drops", "is_right"), [(1, None, False), (1, "mtp", True), (0, None, True), (GONE, None, True)]
)
def test_an_mtp_layer_may_go_with_its_announcement_or_by_declaration(count, drops, is_right, saved, diff):
    def dropped(folder):
        return edit_config(without_mtp(folder), num_nextn_predict_layers=count)

    def convert(request):
        dropped(shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True))

    with nullcontext() if is_right else pytest.raises(AssertionError, match="still announces"):
        check(convert, model="deepseek-v3-mtp", reads="hf:files=1", writes="hf", drops=drops)
    pair = saved("deepseek-v3-mtp"), dropped(saved("deepseek-v3-mtp"))
    result = diff(*pair, *(["--drops", drops] if drops else []))
    assert result["equal"] == is_right == ("MTP" in result["text"].splitlines()[-1])
    assert not diff(*pair, as_model=False)["equal"]


@pytest.mark.parametrize("target", ["hf-stacked", "megatron:tp=1"])
def test_an_answer_without_a_config_must_declare_it(target):
    def convert(request):
        return {n: t for n, t in request.state_dict(0).items() if not re.search(r"layers\.2\.|mtp\.", n)}

    forms = {"reads": target, "writes": target}
    if target.startswith("megatron"):
        forms = dict.fromkeys(forms, "megatron:tp=1,pp=1,vpp=1,ep=1")
    check(convert, model="deepseek-v3-mtp", drops=["mtp"], **forms)
    with pytest.raises(AssertionError):
        check(convert, model="deepseek-v3-mtp", **forms)


def test_an_mtp_layer_that_is_kept_must_stay_announced(saved, diff):
    assert "num_nextn_predict_layers is 0" in judged("deepseek-v3-mtp", num_nextn_predict_layers=0).message
    silent = edit_config(saved("deepseek-v3-mtp"), num_nextn_predict_layers=0)
    assert not diff(saved("deepseek-v3-mtp"), silent)["equal"]


@pytest.fixture
def exported_config(run, tmp_path):
    def export(source):
        assert run("reshard", source, tmp_path / "out", "--to", "hf", "--as-model").status == 0
        return json.loads((tmp_path / "out/config.json").read_bytes().decode())

    return export


@pytest.mark.parametrize("changes", [{"dtype": "bfloat16"}, {"dtype": GONE, "torch_dtype": GONE}])
def test_an_export_names_a_dtype_that_rounds_no_weight(changes, saved, exported_config):
    first = "model.embed_tokens.weight"
    source = edit_weights(saved("llama"), lambda held: held.update({first: held[first].bfloat16()}))
    assert exported_config(edit_config(source, **changes))["dtype"] == "float32"


def test_a_bias_that_stays_float32_does_not_widen_an_export(saved, exported_config):
    assert exported_config(saved("deepseek-v3"))["dtype"] == "bfloat16"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_exported_config_is_plain_utf8(encoding, saved, exported_config):
    file = saved("llama") / "config.json"
    file.write_text(text := file.read_text(), encoding=encoding)
    assert exported_config(file.parent) == json.loads(text)


def test_an_export_announces_no_mtp_layer_that_it_lacks(saved, exported_config):
    assert exported_config(without_mtp(saved("deepseek-v3-mtp")))["num_nextn_predict_layers"] == 0


def test_the_verdict_says_that_a_side_has_no_config(original, saved, diff):
    verdict = diff(original("llama", "megatron"), saved("llama"))["text"].splitlines()[-1]
    assert verdict.startswith("equal") and "the settings that A does not state" in verdict
