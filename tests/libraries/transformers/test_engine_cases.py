"""Engine cases can fail, and a failure gets its true cause."""

import re

import numpy as np
import pytest

from shardcheck.authoring.models.probed import measured, probed_whole
from shardcheck.corpus.discovery import load_corpus
from shardcheck.forms.conversion import spec_of
from shardcheck.impls.engines.transformers import logits
from shardcheck.impls.transformers import Save
from shardcheck.logits import sight
from shardcheck.logits.error import SHOWS, TOLERANCE, error
from shardcheck.logits.probe import LOGITS, TOKEN_IDS, Probe
from shardcheck.logits.reference import Reference
from tests.engine_helpers import cases_of, unchanged, verdict_on
from tests.seeded_ports import OTHER_BUGS, WEIGHT_BUGS

BUGS = [*WEIGHT_BUGS, *OTHER_BUGS]


def parts_of(case):
    whole = probed_whole(case)
    model = spec_of(whole.request).describe()
    return Reference(model.config, model.in_memory), whole.origins["wanted"], whole.tensors[TOKEN_IDS]


def test_every_frozen_case_has_the_logits_that_transformers_gives():
    frozen = [case for case in load_corpus().cases.values() if case.needs_engine]
    assert len(frozen) > 100
    for case in frozen:
        reference, values, ids = parts_of(case)
        assert error(case.tensors[LOGITS], reference.logits(values, ids)) < TOLERANCE / 10, case.id


@pytest.mark.parametrize("model", ["llama", "mixtral", "gpt-oss", "deepseek-v3", "gemma2", "gpt2", "mamba"])
def test_real_damage_to_any_tensor_or_expert_shows_unless_the_case_names_it(model):
    case = measured(cases_of(model)[None])
    reference, values, ids = parts_of(case)
    parts = sight.parts_of(values)
    errors = [error(case.tensors[LOGITS], reference.logits(sight.damaged(values, [p]), ids)) for p in parts]
    blind = [part for part, size in zip(parts, errors, strict=True) if size < SHOWS]
    assert {*sight.named(blind, parts)} <= {*Probe.of(case.deferred).unseen}
    assert len(blind) <= len(parts) // 20


def test_a_case_keeps_the_settings_but_shortens_the_window():
    case = probed_whole(cases_of("gemma2")[None])
    config = case.request["config"]
    assert (config["attn_logit_softcapping"], config["rms_norm_eps"]) == (50, 1e-6)
    assert config["sliding_window"] * 4 < case.tensors[TOKEN_IDS].shape[1]
    assert len(np.unique(case.tensors[TOKEN_IDS])) == config["vocab_size"]


def test_what_a_case_cannot_see_is_named_in_its_result():
    outcome = verdict_on(unchanged, logits, "qwen3-vl")
    assert outcome.verdict == "pass" and "cannot see model.visual.*" in outcome.message
    assert "model.visual.*" in outcome.not_judged


@pytest.mark.parametrize("model", ["gemma2", "gpt_neox", "mamba"])
def test_transformers_passes_every_setting_of_its_own(model):
    messages = [verdict_on(unchanged, logits, model, setting).message for setting in cases_of(model)]
    assert len(messages) > 2 and all(message.startswith("the logits agree") for message in messages)


def test_every_seeded_bug_is_caught_most_with_the_right_cause_and_none_with_a_wrong_one():
    assert len(BUGS) >= 40 and len({bug.model.partition("-")[0] for bug in BUGS}) >= 5
    right = []
    for bug in BUGS:
        outcome = verdict_on(bug.convert_model, logits, bug.model, bug.setting)
        assert outcome.verdict == "wrong", (bug.name, outcome.message)
        for cause in re.findall(r"^likely cause: (.*)", outcome.message, re.M):
            assert re.search(bug.cause, cause) or re.search(bug.place, cause), (bug.name, cause)
            right += [bug.name] * bool(re.search(bug.cause, cause))
    print(f"{len(right)} of {len(BUGS)} have the right cause")
    assert len(right) >= 0.9 * len(BUGS), {bug.name for bug in BUGS} - {*right}


def test_a_model_that_another_class_runs_is_saved_under_its_own_config():
    assert verdict_on(Save().convert_model, logits, "exaone", reads="hf-stacked").verdict == "pass"


@pytest.mark.parametrize("model", ["jamba", "roberta-prelayernorm", "inkling_text"])
def test_an_awkward_architecture_has_a_case(model):
    assert verdict_on(unchanged, logits, model).verdict == "pass"
