import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from shardcheck.opening.models import values
from shardcheck.tensors.arrays import to_torch
from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.model_helpers import staged_model

WEIGHT = torch.randn(48, 40, generator=torch.Generator().manual_seed(0)).bfloat16()
A, B = (torch.randn(*shape, generator=torch.Generator().manual_seed(1)) / 8 for shape in ((4, 40), (48, 4)))


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    monkeypatch.setattr(values, "_BAND_ELEMENTS", 200)


@pytest.fixture
def merge(diff, tmp_path):
    """The result for a model whose adapted weight is the one given. The adapter's scale is 3."""

    def call(merged, other=1.0, b=B):
        for name, weight, bias in (("base", WEIGHT, 1.0), ("merged", merged, other)):
            save_file(
                {"fc.weight": weight, "fc.bias": torch.tensor([bias])}, tmp_path / f"{name}.safetensors"
            )
        factors = {"base_model.model.fc.lora_A.weight": A, "base_model.model.fc.lora_B.weight": b}
        save_file(factors, tmp_path / "adapter_model.safetensors")
        config = {"peft_type": "LORA", "target_modules": ["fc"], "r": 4, "lora_alpha": 12}
        (tmp_path / "adapter_config.json").write_text(json.dumps(config))
        sides = (tmp_path / f"{name}.safetensors" for name in ("base", "merged"))
        return diff(*sides, "--adapter", tmp_path, as_model=False)

    return call


def at_scale(scale):
    return (WEIGHT + scale * B @ A).bfloat16()


def test_each_way_of_rounding_is_accepted(merge):
    assert "equal only within the rounding of a merge" in merge(at_scale(3))["text"]
    assert merge(WEIGHT + B.bfloat16() @ A.bfloat16() * 3)["equal"]
    assert merge(WEIGHT + 3 * B @ A)["equal"]
    assert merge(at_scale(3).half())["equal"]


def test_other_changes_are_not(merge):
    assert list(merge(at_scale(3), other=2.0)["different"]) == ["fc.bias"]
    assert list(merge(at_scale(3).T.contiguous())["different"]) == ["fc.weight"]
    for value in (at_scale(3)[47, 1] * 1.03, torch.nan, torch.inf):
        (merged := at_scale(3))[47, 1] = value
        entry = merge(merged)["by_values"]["fc.weight"]
        assert (entry["beyond"], entry["example"]["index"], entry.get("cause")) == (1, [47, 1], None)


@pytest.mark.parametrize(
    ("scale", "words"),
    [
        (0, "the adapter was not merged"),
        (1, "at a scale of 1, not 3, as when lora_alpha / r is left out"),
        (12, "not divided by r"),
        (-3, "unmerged"),
        (3.3, "at a scale of 3.3, not 3"),
    ],
)
def test_a_wrong_scale_is_explained(scale, words, merge):
    result = merge(at_scale(scale))
    assert not result["equal"]
    assert words in result["text"]


def test_a_change_that_the_dtype_cannot_hold(merge):
    lost = merge(WEIGHT, b=B * 1e-7)
    assert (lost["equal"], "zero or lost in rounding" in lost["text"]) == (True, True)
    assert "not merged" in merge(WEIGHT.float(), b=B * 1e-4)["text"]


@pytest.mark.parametrize("model", ["mixtral", "gpt-oss", "qwen2-tied"])
def test_the_oracles_merge_of_a_whole_model(model, saved, diff, run, tmp_path):
    case, staged = staged_model(tmp_path, model, "hf:adapter=lora", "hf")
    (adapter,) = (path.parent for path in staged.glob("checkpoint/**/adapter_config.json"))
    base = edit_weights(saved(model), lambda t: t.update(load_file(staged / "checkpoint/model.safetensors")))
    merged = edit_weights(saved(model), lambda t: t.update({k: to_torch(v) for k, v in case.tensors.items()}))
    assert diff(base, merged, "--adapter", adapter)["equal"]
    assert "tensors: B's is the base's" in diff(base, base, "--adapter", adapter)["text"]
    run("diff", base, merged, "--adapter", base).assert_refused("adapter_config.json")
    run("diff", *[saved("llama-square")] * 2, "--adapter", adapter).assert_refused(adapter)


@pytest.mark.parametrize(
    ("kind", "weights"),
    [("lora-mix", {"adapter": 0.5, "adapter/second": -1}), ("lora-embedding", {"adapter": 1})],
)
def test_the_oracles_mix_and_trained_embedding(kind, weights, saved, diff, tmp_path):
    case, staged = staged_model(tmp_path, "qwen2-tied", f"hf:adapter={kind}", "hf")
    base, merged, source = saved("qwen2-tied"), saved("qwen2-tied"), staged / "checkpoint"
    edit_weights(base, lambda t: t.update(load_file(source / "model.safetensors")))
    edit_weights(merged, lambda t: t.update({k: to_torch(v) for k, v in case.tensors.items()}))
    edit_config(merged, tie_word_embeddings="lm_head.weight" not in case.tensors)
    adapters = [f"--adapter={source / folder}" for folder in weights]
    for factor in (1, 2):
        result = diff(base, merged, *adapters, *(f"--adapter-weight={factor * w}" for w in weights.values()))
        assert result["equal"] == (factor == 1), result["text"]
