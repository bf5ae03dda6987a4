"""Architectures with no table, in the commands and in the forms that need roles."""

import json

import pytest
import torch
import torch.distributed.checkpoint as dcp

from shardcheck.contract.errors import Refusal
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_models
from shardcheck.models.from_transformers import library, own_model
from shardcheck.models.from_transformers.describing import model_of
from shardcheck.models.from_transformers.measuring import measured
from shardcheck.models.roles import Conventions
from tests.checkpoints.conftest import run as run
from tests.libraries.transformers.any_architecture import OTHERS, check_commands, tiny_model
from tests.model_helpers import diff_as_model, staged_model


def default(model_type):
    return library.in_full({"model_type": model_type})


def tiny(model_type):
    return own_model(default(model_type), model_type, model_type)


@pytest.mark.parametrize("model_type", ["gpt2", "olmoe", "t5", "llava", "qwen3_vl_moe"])
def test_a_real_save_is_its_model_until_a_value_changes(model_type, tmp_path):
    check_commands(tiny_model(model_type, OTHERS.get(model_type)), tmp_path)


def test_a_classifier_is_not_read_by_its_language_models_table(tmp_path):
    check_commands(tiny_model("llama", "LlamaForSequenceClassification"), tmp_path)


def test_a_real_size_needs_no_weights():
    model = model_of(default("olmoe"))
    assert model.tensors["model.layers.15.mlp.experts.63.up_proj.weight"].shape == (2048, 2048)
    assert model.in_memory["model.layers.15.mlp.experts.gate_up_proj"].shape == (64, 4096, 2048)


def test_capture_keeps_an_encoder_decoder(tmp_path, run):
    model = tiny_model("t5", OTHERS["t5"])
    model.save_pretrained(tmp_path / "hf")
    dcp.save({"model": model.state_dict()}, checkpoint_id=tmp_path / "dcp", no_dist=True)
    done = run(
        "capture", tmp_path / "dcp", "--as-model", "--config", tmp_path / "hf", "--out", tmp_path / "cases"
    )
    assert done.status == 0
    request = json.loads((tmp_path / "cases/captured/dcp/input/request.json").read_text())
    assert request["in_memory"].keys() == model.state_dict().keys()


@pytest.mark.parametrize(
    ("model_type", "conventions"),
    [
        ("mistral", Conventions()),
        ("gemma", Conventions(norm_offset=1)),
        ("gemma2", Conventions(norm_offset=1)),
        ("helium", Conventions(rotary="neighbours")),
    ],
)
def test_a_relative_gets_roles_from_its_names_and_is_measured(model_type, conventions, tmp_path):
    spec = tiny(model_type)
    assert spec.describe().roles().conventions == conventions
    keys = spec.recipe_keys()
    _, ranks = staged_model(tmp_path / "ranks", source="megatron:tp=2,pp=2", **keys)
    _, hf = staged_model(tmp_path / "hf", **keys)
    assert diff_as_model(ranks / "checkpoint", hf / "checkpoint")["equal"]

    for file in (ranks / "checkpoint").glob("mp_rank_*/*.pt"):
        saved = torch.load(file, weights_only=False)
        saved["args"].rotary_interleaved ^= True
        torch.save(saved, file)
    # Its rows are then read in the other order.
    assert any(
        "q_proj" in name for name in diff_as_model(ranks / "checkpoint", hf / "checkpoint")["different"]
    )


@pytest.mark.parametrize("name", ["llama", "qwen3-moe", "gpt-oss", "gemma3"])
def test_what_a_table_states_is_what_is_measured(name):
    model = builtin_models()[name].describe()
    assert measured(model, model.roles()) == model.roles().conventions


@pytest.mark.parametrize(
    ("model_type", "form", "reason"),
    [
        ("gpt2", "megatron", "no role"),
        ("olmo2", "megatron", "q_norm.weight and .* no role"),
        ("cohere", "megatron", "not found to work in a way that is known"),
        ("helium", "vllm", "not described"),
    ],
)
def test_a_form_refuses_what_it_would_have_to_guess(model_type, form, reason):
    with pytest.raises(Refusal, match=reason):
        Form.parse(form).hold(tiny(model_type).describe())
