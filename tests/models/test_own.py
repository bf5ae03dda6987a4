"""What a model of one's own needs no transformers for: its recipe, `check` and the fuzzer."""

import sys

import pytest
import torch
import torch.distributed as dist

import shardcheck
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import models_named
from shardcheck.models.from_transformers import specs_for
from shardcheck.runner.fuzzing import Campaign
from shardcheck.strategies.models import model_recipes
from tests.model_helpers import model_case, outcome_of

LISTED = {
    "config": '{"model_type": "mine", "window": null}',
    "tensors": {"e.0": {"shape": [2, 3]}, "e.1": {"shape": [2, 3]}, "w": {"shape": [4, 5]}},
    "in_memory": {"e": {"stack": ["e.0", "e.1"], "axis": 0}, "w": {"permute": "w", "order": [1, 0]}},
}


def as_it_is(request):
    return request.state_dict(0)


def gathers(request):
    parts = [None] * request.world_size
    dist.all_gather_object(parts, request.state_dict(request.rank))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


@pytest.mark.parametrize("source", ["hf", "hf-stacked"])
def test_a_listed_model_is_right_under_either_naming(source):
    assert outcome_of(as_it_is, model_case("mine", source, **LISTED)).verdict == "pass"


def test_a_listed_model_with_its_experts_swapped_is_wrong():
    def swaps(request):
        return as_it_is(request) | {"e": request.state_dict(0)["e"].flip(0)}

    assert outcome_of(swaps, model_case("mine", "hf-stacked", **LISTED)).verdict == "wrong"


@pytest.mark.parametrize(
    "view",
    ["nothing", {"stack": ["w", "e.0"], "axis": 0}, {"reshape": "w", "shape": [7]}, {"cut": "w"}],
)
def test_a_view_that_does_not_fit_is_named(view):
    with pytest.raises(shardcheck.InputError, match=r"in_memory\.x: "):
        model_case("mine", **LISTED | {"in_memory": LISTED["in_memory"] | {"x": view}})


def test_without_transformers_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(shardcheck.InputError, match=r"shardcheck\[models\]"):
        specs_for([str(tmp_path)], [])
    with pytest.raises(shardcheck.InputError, match=r"did you mean 'llama'.*or give a folder"):
        specs_for(["lama"], [])


def test_check_takes_a_model_and_two_forms():
    shardcheck.check(as_it_is, model="llama-tied", reads="dcp:world=1", writes="hf")
    with pytest.raises(AssertionError, match="world2: wrong"):
        shardcheck.check(as_it_is, model="llama-tied", reads="dcp", writes="hf")
    with pytest.raises(TypeError, match="either a recipe"):
        shardcheck.check(as_it_is, model="llama")


def test_check_runs_on_ranks():
    shardcheck.check(
        gathers, model="llama-tied", reads="dcp:world=2,replicas=1", writes="hf", distributed=True
    )
    with pytest.raises(TypeError, match="top level"):
        shardcheck.check(lambda request: {}, model="llama-tied", reads="hf", writes="hf", distributed=True)


def test_the_fuzzer_finds_a_config_that_no_variant_has_and_shrinks_the_rest():
    def fails_with_one_key_head(request):
        return {} if request.config["num_key_value_heads"] == 1 else as_it_is(request)

    spec, hf = models_named("qwen3")[0], [Form.parse("hf")]
    campaign = Campaign(lambda cases: outcome_of(fails_with_one_key_head, cases[-1]))
    campaign.run(model_recipes(hf, hf, [spec], "values", None), 100, seed=0)
    recipe = campaign.finding.recipe
    changed = {key for key, value in recipe["config"].items() if value != spec.config[key]}
    assert changed == {"num_key_value_heads", "num_attention_heads", "hidden_size"}
    assert recipe["source"] == "hf"
