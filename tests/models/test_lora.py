"""`adapter=lora`: judging an adapter that was split out, and the causes of a wrong merge."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch

from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.features.opt_in import EVERYTHING, OF_FORMS
from shardcheck.mutants.bugs import model_lora
from shardcheck.mutants.catalogue import catalogue
from shardcheck.reference.adapters.peft_config import config_of
from shardcheck.reference.adapters.weight_updates import updates
from shardcheck.runner.forms import misfit, undeclared_features
from tests.model_helpers import model_case, outcome_of

LORA = "hf:adapter=lora"
BUGS = [bug for bug in catalogue() if bug.implementation.__module__ == model_lora.__name__]


def copies(folder="adapter", **changes):
    def copy(request):
        shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True)
        file = (request.output / "adapter").rename(request.output / folder) / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return copy


@pytest.mark.parametrize(
    ("copy", "message"),
    [
        (copies(), None),
        (copies("lora_adapter"), None),
        (copies(target_modules=r".*\.[qkvo]_proj"), None),
        (copies(use_rslora=True, lora_alpha=1), None),
        (copies(lora_alpha=0), "has the scale 0, not 0.5"),
        (copies(r=8, lora_alpha=4), "has the rank 8, not 4"),
        (copies(target_parameters=None), "does not select model.layers.0.mlp.experts.gate_up_proj"),
        (copies(target_modules="("), "another adapter"),
    ],
)
def test_an_adapter_is_right_if_peft_would_make_the_same_model_of_it(copy, message):
    outcome = outcome_of(copy, model_case("qwen3-moe", LORA, LORA))
    assert outcome.verdict == ("wrong" if message else "pass") and (message or "") in outcome.message


def test_a_copy_is_no_merge():
    assert outcome_of(copies(), model_case("llama", LORA)).cause == "not_merged"


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_each_seeded_bug_gets_its_cause(bug):
    model = "qwen3-moe-many-experts" if "saved_ignored" in bug.causes else "qwen3-moe-square"
    source = bug.implementation.reads
    case = model_case(model if source == LORA else "qwen2-tied", source)
    outcome = outcome_of(bug.implementation().convert_model, case, features=EVERYTHING)
    assert outcome.verdict == "wrong" and outcome.cause in bug.causes, outcome.message


def test_a_wrong_mix_is_told_by_its_weights():
    case = model_case("llama", "hf:adapter=lora-mix")
    outcome = outcome_of(model_lora.LosesTheSignOfWeights().convert_model, case, features=EVERYTHING)
    assert "has its adapters at the weights 0.5 and 1, not 0.5 and -1" in outcome.message


def test_a_split_adapter_must_say_that_its_embedding_is_its_own():
    case = model_case("qwen2-tied", *["hf:adapter=lora-embedding"] * 2)
    assert outcome_of(copies(), case, features=EVERYTHING).verdict == "pass"
    assert "modules_to_save" in outcome_of(copies(modules_to_save=None), case, features=EVERYTHING).message


@pytest.mark.parametrize(
    ("reads", "writes", "gets"),
    [
        ("*", "*", set()),
        (LORA, "hf", set()),
        ("hf", "*", set()),
        (("hf", "hf:quant=awq"), ("hf", "hf:quant=awq"), set()),
        ("hf", "hf:quant=awq", {"quantise"}),
        ("hf:adapter=lora-mix", "hf", {"adapter_mix"}),
        ("hf:adapter=lora-embedding", "*", {"trained_embedding"}),
    ],
)
def test_only_a_converter_that_names_a_newer_form_gets_its_cases(reads, writes, gets):
    greeting = SimpleNamespace(reads=reads, writes=writes, features=None)
    cases = [case for case in load_corpus().cases.values() if OF_FORMS.keys() & case.features]
    asked = [case for case in cases if not (misfit(case, greeting) or undeclared_features(case, greeting))]
    assert {feature for case in asked for feature in case.features} == gets


@pytest.mark.parametrize(
    ("source", "target"),
    [(LORA, "any"), ("dcp:adapter=lora,optimizer=adam", "hf"), ("dcp:adapter=lora-mix", "hf")],
)
def test_what_cannot_be_judged_is_no_case(source, target):
    with pytest.raises(InputError, match="adapter"):
        model_case("llama", source, target)


def test_square_experts_alone_are_not_guessed_at():
    config = config_of({"peft_type": "LORA", "r": 2, "target_parameters": ["w"]}, with_parameters=True)
    stored = {"base_model.model.e.lora_A.weight": torch.ones(6, 5)}
    stored["base_model.model.e.lora_B.weight"] = torch.ones(5, 6)
    with pytest.raises(Unsupported, match="more than one way"):
        updates(config, stored, {"e.w": (3, 5, 5)})
    with pytest.raises(Refusal, match=r"A is \[6, 5\]"):
        updates(config, stored, {"e.w": (4, 5, 5)})
