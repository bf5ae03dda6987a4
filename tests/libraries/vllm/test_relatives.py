"""vLLM's own class for each relative loads its checkpoint, and then holds our names, shapes and bytes."""

from dataclasses import replace

import pytest
from safetensors import safe_open

from shardcheck.forms.form import Form
from shardcheck.impls.vllm import Vllm
from shardcheck.impls.vllm.playing import model_loader, playing
from shardcheck.models.architectures.relatives import RELATIVES
from shardcheck.systems.vllm.layout import places
from tests.model_helpers import diff_as_model, model_case, outcome_of, relatives, staged_model

KINDS = [each.name for each in RELATIVES if "vllm" in each.systems]


@pytest.mark.parametrize("kind", KINDS)
def test_it_holds_our_tensors(kind):
    spec = relatives()[kind]
    roles = spec.describe().roles()
    # The tiny towers have two heads.
    dense = "vllm" if roles.carried else "vllm:tp=4"
    for form in ["vllm:tp=2,pp=2", "vllm:tp=2,ep=4" if roles.expert_count else dense]:
        outcome = outcome_of(Vllm().convert_model, model_case(target=form, **spec.recipe_keys()))
        assert outcome.verdict == "pass", (form, outcome.message)


@pytest.mark.parametrize("form", ["vllm:tp=2,pp=2", "vllm"])
@pytest.mark.parametrize("model", ["qwen3-vl", "qwen3-vl-square"])
def test_it_holds_the_built_in_tower(model, form):
    outcome = outcome_of(Vllm().convert_model, model_case(model, target=form))
    assert outcome.verdict == "pass", outcome.message


def test_it_holds_a_mixer_of_one_group_and_padded_experts_with_no_gate_in_bfloat16():
    spec = relatives()["nemotron_h"]
    # One group of twice the size has the same tensors.
    changes = {"n_groups": 1, "ssm_state_size": 2 * spec.config["ssm_state_size"], "dtype": "bfloat16"}
    keys = replace(spec, config=spec.config | changes).recipe_keys()
    outcome = outcome_of(Vllm().convert_model, model_case(target="vllm:tp=4,pad_experts=128", **keys))
    assert outcome.verdict == "pass", outcome.message


@pytest.mark.parametrize("kind", KINDS)
def test_it_loads_our_sharded_state_and_saves_an_equal_one(kind, tmp_path):
    ours = staged_model(tmp_path / "ours", source="vllm", **relatives()[kind].recipe_keys())[1] / "checkpoint"
    settings = Form.parse("vllm").settings
    (saved := tmp_path / "saved").mkdir()
    with playing(ours, settings, places(settings)[0], "sharded_state") as rank:
        rank.load(ours)
        model_loader.ShardedStateLoader.save_model(rank.model, str(saved))
    first, second = (
        safe_open(each / "model-rank-0-part-0.safetensors", "np").keys() for each in (ours, saved)
    )
    assert first == second and diff_as_model(saved, ours)["equal"]
