"""A `quantization_config` must describe the files beside it, in the suite and in `diff`."""

import copy
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from shardcheck.contract.errors import Refusal
from shardcheck.forms.quant import QUANT
from shardcheck.models.catalogue import builtin_models
from shardcheck.models.quantised_modules import misdescribed
from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.model_helpers import model_case, outcome_of

UP, OUT = "model.layers.0.mlp.up_proj", "model.layers.0.self_attn.o_proj"
SKIP = "modules_to_not_convert"


def method_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def with_method(**changes):
    return lambda folder: edit_config(folder, quantization_config=method_of(folder) | changes)


@pytest.fixture
def verdicts(saved, diff):
    """The suite's outcome, and `diff`'s result, for one edit of a quantised folder."""

    def both(kind, edit):
        model, form = "gpt-oss-blocks" if kind == "mxfp4" else "llama-blocks", f"hf:quant={kind}"

        def convert(request):
            edit(shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True))

        return outcome_of(convert, model_case(model, form, form)), diff(
            saved(model, form), edit(saved(model, form))
        )

    return both


def test_our_own_configs_describe_their_files():
    checked = 0
    for spec in (spec for spec in builtin_models().values() if spec.large):
        for kind in QUANT.choices:
            try:
                model = QUANT.attach(spec.describe(), kind)
            except Refusal:
                continue
            assert misdescribed(model, model.config["quantization_config"]) is None, (spec.name, kind)
            checked += 1
    assert checked > 20


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("fp8-tensor", {"ignore": [OUT]}, "lm_head.weight is quantised, but it is stored plain"),
        ("pack-quantized", {"ignore": ["lm_head", "re:.*_proj"]}, "is plain, but it is stored quantised"),
        ("pack-quantized", {"ignore": ["lm_head", "o_proj"]}, f"{OUT}.weight is quantised"),
        ("fp8-block", {SKIP: [OUT]}, "lm_head.weight is quantised"),
        ("fp8-block", {SKIP: None}, f"{OUT}.weight is quantised"),
        ("awq", {SKIP: [OUT, "up_proj"]}, f"{UP}.weight is plain"),
        ("gptq", {"modules_in_block_to_quantize": None}, f"{OUT}.weight is quantised"),
        ("gptq", {"lm_head": True}, "lm_head.weight is quantised"),
        ("mxfp4", {SKIP: ["model.layers.*.mlp"]}, "gate_up_proj is plain"),
    ],
)
def test_a_list_that_does_not_fit_the_files(kind, changes, words, verdicts):
    outcome, result = verdicts(kind, with_method(**changes))
    assert outcome.verdict == "wrong" and words in outcome.message
    assert not result["equal"] and words in result["model"]["b"]["faults"][0]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("fp8-tensor", {"ignore": ["re:.*o_proj", "lm_head"]}),
        ("fp8-block", {SKIP: ["lm_head", "model.layers.*.self_attn.o_proj"], "scale_fmt": "float"}),
        ("awq", {SKIP: ["o_proj"]}),
        ("gptq", {"damp_percent": 0.1, "format": "gptq"}),
    ],
)
def test_another_spelling_of_the_same(kind, changes, verdicts):
    outcome, result = verdicts(kind, with_method(**changes))
    assert (outcome.verdict, result["equal"]) == ("pass", True), outcome.message


def test_plain_weights_under_a_quantisation_config(saved, diff, run, tmp_path):
    method = method_of(saved("llama-blocks", "hf:quant=awq"))
    left_over = edit_config(saved("llama-blocks"), quantization_config=method)
    assert not diff(saved("llama-blocks"), left_over)["equal"]
    assert run("reshard", left_over, tmp_path / "out", "--to", "hf", "--as-model").status == 0
    assert diff(saved("llama-blocks"), tmp_path / "out")["equal"]


@pytest.mark.parametrize("value", [0.0, 0.5])
def test_only_a_bias_of_zeros_may_be_added(value, verdicts):
    def add(folder):
        return edit_weights(folder, lambda held: held.update({f"{UP}.bias": torch.full([512], value).half()}))

    outcome, result = verdicts("gptq", add)
    assert (outcome.verdict == "pass") == result["equal"] == (value == 0)


def test_scales_of_inputs(saved, diff, run, tmp_path):
    def static(scale):
        folder = saved("llama-blocks", "hf:quant=fp8-tensor")
        groups = copy.deepcopy(method_of(folder)["config_groups"])
        groups["group_0"]["input_activations"] = {"num_bits": 8, "type": "float", "dynamic": False}

        def add(held):
            for name in [name for name in held if name.endswith("weight_scale") and scale]:
                held[name.replace("weight_scale", "input_scale")] = torch.tensor([scale])

        return with_method(config_groups=groups)(edit_weights(folder, add))

    plain = edit_weights(saved("llama-blocks"), lambda held: held.update(dequantised(static(1.0))))
    verdict = diff(plain, static(1.0))["text"].splitlines()[-1]
    assert verdict.startswith("equal") and "B's scales of activations" in verdict
    assert not diff(static(1.0), static(2.0))["equal"]
    assert "has no input_scale" in diff(plain, static(None))["text"]
    assert run("reshard", static(1.0), tmp_path / "out", "--to", "hf", "--as-model").status == 0
    assert f"{UP}.input_scale" in load_file(tmp_path / "out/model.safetensors")


def dequantised(folder):
    held = load_file(folder / "model.safetensors")
    weights = {name: tensor for name, tensor in held.items() if name.endswith("weight")}
    return {name: tensor.half() * held.get(f"{name}_scale", 1) for name, tensor in weights.items()}
