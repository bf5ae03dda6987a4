"""Model cases: their values, their digests, their defects, and which of them a converter gets."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from shardcheck import InputError, Refusal
from shardcheck.authoring.models.making import made_whole
from shardcheck.authoring.models.values import model_values
from shardcheck.authoring.sweeps.choosing import model_cases
from shardcheck.contract import schemas
from shardcheck.corpus.discovery import load_corpus
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_models, describe, models_named
from shardcheck.models.schemes import scheme_of
from shardcheck.models.schemes.target import Target
from shardcheck.mutants.bugs.model_base import ModelConverter
from shardcheck.mutants.bugs.model_names import PassesBfloat16ThroughFloat16
from tests.model_helpers import model_case, outcome_of


@pytest.fixture(scope="module")
def frozen():
    cases = load_corpus().cases.values()
    return [case for case in cases if case.operation == "convert_model" and not case.needs_engine]


@pytest.mark.parametrize("name", [name for name, spec in builtin_models().items() if not spec.large])
def test_every_row_is_unique_and_finite(name):
    model = builtin_models()[name].describe()
    arrays = model_values(model)
    assert all(np.isfinite(array.astype(np.float32)).all() for array in arrays.values())
    assert all(len(np.unique(a.astype(np.float32))) == a.size for a in arrays.values() if a.ndim == 1)
    rows = [row.tobytes() for a in arrays.values() for row in a.reshape(-1, a.shape[-1])]
    assert len({*rows}) == len(rows)
    wide = [a.ravel() for n, a in arrays.items() if a.dtype == np.float32 and not model.tensors[n].coarse]
    assert not wide or len(np.unique(np.concatenate(wide))) == sum(map(len, wide))


def test_a_case_whose_digests_do_not_hold_is_damaged():
    case = model_case("llama")
    with pytest.raises(InputError, match="the case is damaged"):
        made_whole(replace(case, deferred=model_case("llama-square").deferred))


def test_a_request_follows_its_schema_and_tells_nothing_of_the_answer():
    defect = {"kind": "missing_tensors", "match": "*.k_proj.*"}
    valid, invalid = (
        made_whole(model_case("llama", "dcp:world=2", **keys)) for keys in ({}, {"defect": defect})
    )
    schemas.validate(valid.request, "request-convert_model", "request")
    assert valid.request == invalid.request
    assert valid.request["source_form"]["settings"].items() >= {"world": 2, "replicas": 1}.items()


@pytest.mark.parametrize(
    ("model", "source", "defect"),
    [
        ("llama", "dcp:world=4,replicas=2", {"kind": "missing_ranks", "ranks": [3]}),
        ("llama-tied", "dcp", {"kind": "missing_tensors", "match": "lm_head.*"}),
        ("llama-buffer", "hf", {"kind": "missing_tensors", "match": "ema_decay"}),
        ("deepseek-v3-mtp", "hf", {"kind": "missing_tensors", "match": "model.layers.2.*"}),
        ("llama-blocks", "hf:quant=gptq", {"kind": "missing_tensors", "match": "*.g_idx"}),
    ],
)
def test_what_a_converter_can_do_without_is_no_defect(model, source, defect):
    with pytest.raises(InputError, match=r"leaves the input valid|no stored tensor"):
        model_case(model, source, defect=defect)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dpc", "did you mean 'dcp'.* The forms are hf, hf-stacked, dcp"),
        ("dcp:ranks=2", "no setting 'ranks'; its settings are world, replicas"),
        ("dcp:world=0", "not a size from 1 to"),
        ("dcp:world=99999999999999999999999", "not a size from 1 to"),
        ("dcp:world", "KEY=VALUE"),
        ("dcp:world=2,world=3", "each setting once"),
        ("hf:quant=nf4", "the choices are fp8-block, fp8-tensor"),
    ],
)
def test_a_bad_form_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        Form.parse(text)


def test_an_unknown_model_lists_the_known_ones():
    with pytest.raises(InputError, match=r"did you mean 'mixtral'.*qwen3-moe"):
        models_named("mistral")


@pytest.mark.parametrize(
    ("key", "value"), [("hidden_size", None), ("num_key_value_heads", 3), ("dtype", "int8")]
)
def test_a_config_that_makes_no_sense_names_the_key(key, value):
    with pytest.raises(Refusal, match=f"^{key}: "):
        describe(
            {
                **builtin_models()["llama"].config,
                "torch_dtype": value if key == "dtype" else "float32",
                key: value,
            }
        )


@pytest.mark.parametrize(
    ("config", "named"),
    [({"quant_method": "aqlm"}, "'aqlm'"), ({"quant_method": "gptq", "bits": 9}, "bits = 9")],
)
def test_an_unknown_quantisation_is_named(config, named):
    with pytest.raises(Refusal, match=named):
        scheme_of(config, Target("w", (256, 256), "float16", {}))


def test_pinned_sizes_and_unfrozen_pairs_get_cases_of_every_model(frozen):
    chosen, made = model_cases(frozen, Form.parse("dcp:world=5"), Form.parse("hf-stacked"))
    assert not chosen
    assert {case.request["source_form"]["settings"]["world"] for case in made} == {5}
    small = {name for name, spec in builtin_models().items() if not spec.large}
    assert {case.request["model_name"] for case in made} == small
    assert any(case.codes for case in made)


def test_no_frozen_pair_has_many_more_than_100_cases(frozen):
    def side(record):
        return record["name"], str(Form.of(record).extras)

    counts = Counter((side(c.request["source_form"]), side(c.request["target_form"])) for c in frozen)
    assert max(counts.values()) <= 110


@pytest.mark.parametrize(
    ("reads", "writes", "why"),
    [("any", "hf", "a target only"), ("dcp", "hf:quant=awq", "no converter can make")],
)
def test_a_pair_with_no_case_says_why(frozen, reads, writes, why):
    with pytest.raises(InputError, match=f"there is no case from {reads} to {writes}: .*{why}"):
        model_cases(frozen, Form.parse(reads), Form.parse(writes))


@pytest.mark.parametrize("quant", ["fp8-block", "fp8-tensor", "gptq", "awq", "pack-quantized", "mxfp4"])
def test_each_quantisation_has_its_cases(frozen, quant):
    assert (
        sum(not c.codes and c.request["source_form"]["settings"].get("quant") == quant for c in frozen) >= 8
    )


def test_models_for_training_stay_out_of_sweeps_between_published_forms():
    def swept(reads, specs):
        made = model_cases([], Form.parse(reads), Form.parse("hf"), specs)[1]
        return {case.request["model_name"] for case in made}

    both = [builtin_models()["llama"], builtin_models()["llama-buffer"]]
    assert swept("hf:files=2", both) == {"llama"}
    assert swept("dcp:world=2", both) == {"llama", "llama-buffer"}
    assert swept("hf:files=2", both[1:]) == {"llama-buffer"}


@pytest.mark.parametrize(
    ("model", "name"),
    [("llama-tied", "mine"), ("llama-tied", "llama-tied"), ("qwen2-scaled", "qwen2-scaled")],
)
def test_a_run_of_one_model_shows_a_trip_through_float16(model, name, frozen):
    spec = replace(builtin_models()[model], name=name)
    stored, (case, *_) = model_cases(frozen, Form.parse("dcp"), Form.parse("hf"), [spec])
    assert bool(stored) == (name == "llama-tied")
    assert outcome_of(ModelConverter().convert_model, case).verdict == "pass"
    outcome = outcome_of(PassesBfloat16ThroughFloat16().convert_model, case)
    assert (outcome.verdict, outcome.cause) == ("wrong", "dtype_changed")
