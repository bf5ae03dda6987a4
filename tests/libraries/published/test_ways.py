"""`diff` on SmolLM2-135M-Instruct, as the real tools quantise it.

It has two of its layers, unless SHARDCHECK_WHOLE_MODEL is set. That takes about an hour.
"""

import os
import shutil
from itertools import product

import pytest
import torch
import transformers

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.as_model import diff_models
from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.hub_models import hub_model, smollm2
from tests.libraries.published.faults import damage
from tests.libraries.published.ways import WAYS, cut_down

SIZE = (30, 49152) if os.environ.get("SHARDCHECK_WHOLE_MODEL") else (2, 2048)
KINDS = [f"self_attn.{each}_proj" for each in "qkvo"] + [
    f"mlp.{each}_proj" for each in ("gate", "up", "down")
]
CAUSES = {
    0.95: {"scale"},
    1.05: {"scale"},
    "zeros": {"zero_points"},
    "groups": {"scales_misplaced", "reordered"},
}
# For each damaged copy, its faults. No layer has two, since neighbours may share factors.
PLANTED = (
    [{f"model.layers.{n}.{kind}": fault for n, (fault, kind) in enumerate(product(CAUSES, KINDS))}]
    if SIZE[0] == 30
    else [{"model.layers.1.mlp.down_proj": fault} for fault in CAUSES]
)
COARSE = ("gptq-2", "gptq-3", "auto-round-3", "ct-W2", "ct-W3", "mlx-3")
COARSE += tuple(f"gguf-{kind}" for kind in ("Q2", "Q3", "IQ1", "IQ2", "IQ3", "TQ"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return cut_down(smollm2(), tmp_path_factory.mktemp("models") / "original", *SIZE)


def diff(a, b, **options):
    result = diff_models([a, b], Workers(), Selection(), hashes=False, **options)
    return result, {name: each.get("fault") for name, each in result["by_values"].items() if each["beyond"]}


@pytest.mark.parametrize("way", WAYS)
def test_it_is_accepted_and_each_fault_is_named(way, original, tmp_path):
    WAYS[way](original, right := tmp_path / "right")
    result, wrong = diff(original, right)
    assert (wrong, result["equal"]) == ({}, True)
    assert any("too coarse" in each for each in result["unchecked"]) == way.startswith(COARSE)
    for faults in () if way.startswith(COARSE) else PLANTED:
        if planted := damage(copy := shutil.copytree(right, tmp_path / "damaged"), faults):
            result, wrong = diff(original, copy)
            missed = [
                name for name, fault in planted.items() if wrong.get(f"{name}.weight") not in CAUSES[fault]
            ]
            assert (missed, result["equal"]) == ([], False), planted
        shutil.rmtree(copy)
    shutil.rmtree(right)


def lora_of_two_percent(tensors):
    random = torch.Generator().manual_seed(0)
    for name in [name for name in tensors if "q_proj" in name or "v_proj" in name]:
        weight = tensors[name].float()
        b, a = (torch.randn(size, 8, generator=random) for size in weight.shape)
        tensors[name] = (weight + 0.02 * weight.norm() / (b @ a.T).norm() * b @ a.T).to(tensors[name].dtype)


@pytest.mark.parametrize("way", ["gguf-Q4_0", "gptq", "bnb-nf4"])
def test_a_model_is_told_from_its_base_and_from_its_lora(way, original, tmp_path):
    base = cut_down(hub_model("HuggingFaceTB/SmolLM2-135M"), tmp_path / "base", *SIZE)
    tuned = edit_weights(shutil.copytree(original, tmp_path / "tuned"), lora_of_two_percent)
    WAYS[way](original, out := tmp_path / "out")
    for other in (base, tuned):
        assert diff(original, out, base=str(other))[1] == {}
        assert {*diff(other, out, base=str(original))[1].values()} == {"not_merged"}


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("distilbert/distilgpt2", "bnb-nf4"),
        ("distilbert/distilgpt2", "bnb-int8"),
        ("openai/whisper-tiny", "torchao-int8"),
        ("google-t5/t5-small", "bnb-nf4"),
    ],
)
def test_other_families_are_accepted(name, way, tmp_path):
    config = transformers.AutoConfig.from_pretrained(source := hub_model(name))
    getattr(transformers, config.architectures[0]).from_pretrained(source).save_pretrained(tmp_path / "a")
    WAYS[way](tmp_path / "a", tmp_path / "b")
    assert diff(tmp_path / "a", tmp_path / "b")[0]["equal"]


@pytest.mark.parametrize("way", ["mlx-4", "mlx-mixed"])
@pytest.mark.parametrize("kind", ["qwen3_moe", "mixtral"])
def test_the_experts_that_mlx_stacks(kind, way, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 192, "moe_intermediate_size": 192, "vocab_size": 64}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64}
    config = transformers.AutoConfig.for_model(kind, num_local_experts=12, **sizes, **counts)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(a := tmp_path / "a")
    # mlx-lm knows only these older spellings.
    edit_config(a, num_experts=12, rope_theta=config.rope_parameters["rope_theta"])
    WAYS[way](a, b := tmp_path / "b")
    assert diff(a, b)[0]["equal"]

    def swap_two_experts(tensors):
        for name in [name for name in tensors if "switch_mlp.up_proj" in name]:
            tensors[name] = torch.cat([tensors[name][1:2], tensors[name][:1], tensors[name][2:]])

    assert [*diff(a, edit_weights(b, swap_two_experts))[1].values()] == ["other_tensor"] * 4
