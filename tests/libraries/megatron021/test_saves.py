"""megatron-core 0.21 loads our files, computes what transformers does, and saves what `diff` finds equal."""

import json
from argparse import Namespace

import pytest
import torch
from scripts.freeze_megatron_args import frozen
from transformers import AutoModelForCausalLM

from shardcheck.models.catalogue import builtin_model
from shardcheck.systems.megatron.arguments import DEFAULTS_FILE
from tests.helpers import cli
from tests.libraries.megatron021.real_models import (
    TOKENS,
    hybrid_of,
    loaded,
    logits_of,
    on_rank,
    save,
)
from tests.model_helpers import diff_as_model, staged_model

FORM = "megatron-dist:spec=te-sequential,layout=common-state"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 8192}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
MODELS = {
    "llama": ("llama", {}),
    "linear": ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
    "llama3": ("llama", {"rope_scaling": LLAMA3, "rope_theta": 5e5, "max_position_embeddings": 2**18}),
    "yarn": ("qwen3", {"rope_scaling": YARN | {"attention_factor": 1.4}}),
    "window": ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
    "tied": ("qwen2-tied", {}),
    "mixtral": ("mixtral", {}),
    "raw-weights": ("qwen3-moe", {"norm_topk_prob": False}),
    "deepseek": ("deepseek-v3", {}),
    "deepseek-yarn": ("deepseek-v3", {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}}),
    "groups": ("glm4-moe", {"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 4}),
    "gpt-oss": ("gpt-oss", {"sliding_window": 4}),
}


def folders(tmp_path, name, changes):
    # transformers gives MLA's two norms this epsilon, whatever the config says.
    config = builtin_model(name).config | {"dtype": "float32", "torch_dtype": "float32", "rms_norm_eps": 1e-6}
    staged = (
        staged_model(tmp_path / form[:2], name, form, config=config | changes)[1] for form in (FORM, "hf")
    )
    return [each / "checkpoint" for each in staged]


def expected_of(folder):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")(TOKENS).logits


def assert_same(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual[..., : expected.shape[-1]], expected, rtol=0, atol=tolerance)


def test_our_defaults_are_its_own():
    assert json.loads(DEFAULTS_FILE.read_text()) == frozen()


@pytest.mark.parametrize("name", MODELS)
def test_our_arguments_give_the_logits_of_transformers_and_its_save_is_equal(name, tmp_path):
    ours, original = folders(tmp_path, *MODELS[name])
    with on_rank():
        model, args = loaded(ours)
        assert_same(logits_of(model), expected_of(original))
        saved = save(model, args, tmp_path / "saved")
    assert not (saved / "common.pt").exists()
    result = diff_as_model(saved, original)
    assert result["equal"], result["model"]
    assert not [phrase for phrase in result["unchecked"] if "did not save" in phrase or "0.21" in phrase]


@pytest.mark.parametrize(("epsilon", "is_slight"), [(1e-5, True), (1e-2, False)])
def test_the_epsilon_of_latent_norms_is_named_if_slight_and_else_a_difference(epsilon, is_slight, tmp_path):
    ours, original = folders(tmp_path, "deepseek-v3", {"rms_norm_eps": epsilon})
    with on_rank():
        model, args = loaded(ours)
        actual, saved = logits_of(model), save(model, args, tmp_path / "saved")
    expected, result = expected_of(original), diff_as_model(saved, original)
    error = (actual[..., : expected.shape[-1]] - expected).abs().max() / expected.std()
    assert (error < 2e-2, result["equal"]) == (is_slight, is_slight)
    assert "MLA's latent norms" in str(result["unchecked"] if is_slight else result)


@pytest.mark.parametrize("name", ["qwen3", "glm4-moe"])
def test_centred_norms_and_interleaved_rope_are_undone(name, tmp_path):
    """With these the same numbers are another model, and the export must compute that one."""
    ours, original = folders(tmp_path, name, {})
    with on_rank():
        model, args = loaded(ours, layernorm_zero_centered_gamma=True, rotary_interleaved=True)
        actual, saved = logits_of(model), save(model, args, tmp_path / "saved")
    done = cli("reshard", saved, tmp_path / "out", "--to", "hf", "--as-model", "--config", original)
    assert done.returncode == 0, done.stderr
    assert_same(actual, expected_of(tmp_path / "out"))
    assert diff_as_model(saved, tmp_path / "out")["equal"] and not diff_as_model(saved, original)["equal"]


@pytest.mark.parametrize(("name", "pattern"), [("llama", "*-*-"), ("qwen3-moe", "*E*E")])
def test_a_hybrid_model_is_equal_to_the_model_whose_logits_it_gives(name, pattern, tmp_path):
    ours, original = folders(tmp_path, name, {})
    with on_rank():
        model, args = loaded(ours)
        args = Namespace(**vars(args) | {"hybrid_layer_pattern": pattern, "num_layers": 4})
        hybrid = hybrid_of(args)
        # Both have their parameters in the order in which they are used.
        for mine, theirs in zip(hybrid.parameters(), model.parameters(), strict=True):
            mine.copy_(theirs)
        assert_same(logits_of(hybrid), expected_of(original))
        saved = save(hybrid, args, tmp_path / "saved")
    assert diff_as_model(saved, original)["equal"]
