"""Architectures that have a table of roles and no built-in cases, in the forms that need roles."""

import pytest

from shardcheck.contract.errors import Refusal
from shardcheck.forms.form import Form
from shardcheck.models.architectures.relatives import RELATIVES
from shardcheck.models.catalogue import builtin_model, builtin_models
from shardcheck.reference.models.converting import convert_model
from tests.model_helpers import diff_as_model, model_case, outcome_of, relatives, staged_model


def test_each_has_roles_and_brings_no_built_in_model():
    assert [*relatives()] == [each.name for each in RELATIVES]
    assert not relatives().keys() & {spec.config["model_type"] for spec in builtin_models().values()}
    for each in RELATIVES:
        assert relatives()[each.name].describe().roles().systems == each.systems


@pytest.mark.parametrize("kind", ["phi3", "minimax_m2", "qwen3_5_text", "nemotron_h", "mistral3"])
def test_the_reference_converts_it_between_megatrons_forms(kind):
    keys = relatives()[kind].recipe_keys()
    case = model_case(source="megatron:tp=2", target="megatron-dist:pp=2", **keys)
    assert outcome_of(convert_model, case).verdict == "pass"


@pytest.mark.parametrize("form", ["megatron:tp=2,pp=2", "megatron-dist:tp=2,ep=2", "vllm:tp=2"])
def test_a_delta_net_is_equal_to_its_model(form, tmp_path):
    ours, original = (staged_model(tmp_path / each[:2], "qwen3-next", each, form)[1] for each in (form, "hf"))
    assert diff_as_model(ours / "checkpoint", original / "checkpoint")["equal"]
    assert outcome_of(convert_model, model_case("qwen3-next", form, "hf")).verdict == "pass"


def test_a_tower_lies_whole_on_the_first_stage_beside_the_language_model():
    model = relatives()["mistral3"].describe()
    first, _, last, _ = Form.parse("megatron:tp=2,pp=2").hold(model).ranks
    assert first["multi_modal_projector.norm.weight"] == model.on_disk["multi_modal_projector.norm.weight"]
    assert "language_model.decoder.final_layernorm.weight" in last
    assert all(name.startswith("language_model.") for name in last)


@pytest.mark.parametrize(
    ("kind", "form", "reason"),
    [
        ("glm4", "megatron", "no class of Megatron's"),
        ("youtu", "vllm", "not described"),
        ("nemotron_h", "vllm:tp=4", "2 groups do not divide"),
        ("qwen3-next", "megatron:spec=local", "only TransformerEngine"),
        ("qwen3-next", "megatron:tp=4", "linear_num_key_heads"),
    ],
)
def test_what_cannot_be_held_is_refused(kind, form, reason):
    with pytest.raises(Refusal, match=reason):
        Form.parse(form).hold((relatives().get(kind) or builtin_model(kind)).describe())


@pytest.mark.parametrize(("source", "target"), [("hf", "vllm:tp=2"), ("vllm:tp=2", "hf")])
@pytest.mark.parametrize(("error", "verdict"), [(2**-23, "pass"), (1e-5, "wrong")])
def test_a_mixers_decay_may_differ_only_as_exp_rounds(source, target, error, verdict):
    def convert(request):
        return [
            {name: value + error * name.endswith((".A", ".A_log")) for name, value in held.items()}
            for held in convert_model(request)
        ]

    case = model_case(source=source, target=target, **relatives()["nemotron_h"].recipe_keys())
    assert outcome_of(convert, case).verdict == verdict
