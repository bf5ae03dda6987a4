"""An answer is right if its library would load the same model from it, and only then."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from shardcheck import read_output
from shardcheck.authoring.models.making import made_whole
from shardcheck.forms.catalogue import form_kind, form_names
from shardcheck.reference.models.converting import convert_model
from tests.model_helpers import model_case, outcome_of


def copy(request):
    shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True)


def editing(edit):
    """Gives the source's tensors, changed."""
    return lambda request: edit(request.state_dict(0))


def without(text):
    return editing(lambda held: {name: tensor for name, tensor in held.items() if text not in name})


def with_config(**changes):
    def convert(request):
        copy(request)
        config = {key: value for key, value in (request.config | changes).items() if value != "gone"}
        (request.output / "config.json").write_text(json.dumps(config))

    return convert


@pytest.mark.parametrize("form", [name for name in form_names() if name != "any"])
def test_a_copy_of_each_forms_own_files_is_right(form):
    settings = ",".join(f"{key}={value}" for key, value in form_kind(form).sweep[0].items())
    outcome = outcome_of(copy, model_case("qwen3-moe", f"{form}:{settings}", f"{form}:{settings}"))
    assert outcome.verdict == "pass", outcome.message


@pytest.mark.parametrize(
    ("model", "source", "convert"),
    [
        ("mixtral", "hf-stacked", copy),
        ("llama-tied", "dcp", editing(dict)),
        ("llama-tied", "dcp", without("lm_head")),
        ("llama-buffer", "hf", without("ema_decay")),
        ("qwen2", "hf", editing(lambda held: {name: tensor.float() for name, tensor in held.items()})),
        ("llama", "hf", lambda request: request.checkpoint),
        ("llama", "hf", lambda request: request.checkpoint / "model.safetensors"),
        ("llama", "hf", lambda request: [request.state_dict(0)]),
        ("llama", "hf", lambda r: torch.save(r.state_dict(0), r.output / "pytorch_model.bin")),
        (
            "llama",
            "hf",
            with_config(transformers_version="9", use_cache=False, hidden_act="gone"),
        ),
        (
            "llama",
            "hf",
            with_config(rope_theta="gone", rope_parameters={"rope_theta": 500, "rope_type": "default"}),
        ),
        ("qwen3-moe", "hf", with_config(num_experts="gone", num_local_experts=4)),
    ],
)
def test_these_hf_answers_are_right(model, source, convert):
    outcome = outcome_of(convert, model_case(model, source))
    assert outcome.verdict == "pass", outcome.message


@pytest.mark.parametrize(
    ("model", "source", "convert", "message"),
    [
        ("llama", "hf", without("lm_head"), "lm_head.weight is missing"),
        (
            "qwen3-moe",
            "hf",
            without("experts.3."),
            "layers.{0,1}.mlp.experts.3.{down_proj,gate_proj,up_proj}",
        ),
        (
            "qwen3-moe",
            "hf-stacked",
            without("gate_up_proj"),
            "each of model.layers.{0,1}.mlp.experts.gate_up_proj is missing",
        ),
        ("deepseek-v3-mtp", "hf", without("enorm"), "model.layers.2.enorm.weight is missing"),
        ("llama", "hf", editing(lambda held: held | {"step": torch.ones(1)}), "step was not asked for"),
        ("llama", "hf", editing(lambda held: {n: t.half() for n, t in held.items()}), "was cast to float16"),
        (
            "llama-tied",
            "dcp",
            editing(lambda held: held | {"lm_head.weight": torch.zeros_like(held["lm_head.weight"])}),
            "lm_head.weight is all zeros",
        ),
        (
            "llama",
            "hf",
            lambda request: save_file(request.state_dict(0), request.output / "weights.safetensors"),
            "it would find no weights",
        ),
        ("llama", "hf", with_config(num_hidden_layers=1), "num_hidden_layers is 1, not 2"),
        ("llama", "hf", with_config(head_dim="gone"), "head_dim is 6, not 8"),
        ("llama", "hf", with_config(dtype="bfloat16", torch_dtype="bfloat16"), "would round"),
        ("llama-tied", "hf", with_config(tie_word_embeddings="gone"), "tie_word_embeddings is false"),
        ("qwen3-blocks", "hf:quant=awq", copy, "missing"),
    ],
)
def test_these_hf_answers_are_wrong(model, source, convert, message):
    outcome = outcome_of(convert, model_case(model, source))
    assert outcome.verdict == "wrong" and message in outcome.message, outcome.message


def test_a_dequantised_model_must_not_say_that_it_is_quantised():
    def convert(request):
        save_file(convert_model(request)[0], request.output / "model.safetensors")
        shutil.copy(request.model / "config.json", request.output)

    assert (
        "still has quantization_config"
        in outcome_of(convert, model_case("qwen3-blocks", "hf:quant=awq")).message
    )


def test_separate_experts_are_not_stacked_ones():
    assert outcome_of(copy, model_case("mixtral", "hf", "hf-stacked")).verdict == "wrong"


def test_a_declared_cast_spares_what_the_model_keeps_in_float32():
    def cast(held):
        return {name: t if "correction_bias" in name else t.bfloat16() for name, t in held.items()}

    case = model_case("deepseek-v3-square")
    assert outcome_of(editing(cast), case, output_dtype="bfloat16").verdict == "pass"
    assert outcome_of(editing(dict), case, output_dtype="bfloat16").cause == "cast_skipped"
    cut = editing(
        lambda held: cast({n: (t.view(torch.int32) & -65536).view(t.dtype) for n, t in held.items()})
    )
    assert "rounded to bfloat16 towards zero" in outcome_of(cut, case, output_dtype="bfloat16").message


def test_forty_tensors_that_are_wrong_in_one_way_are_one_finding():
    def swap(held):
        return {name: held[name.replace("k_proj", "v_proj")] for name in held}

    outcome = outcome_of(editing(swap), model_case("llama-deep"))
    assert outcome.message.splitlines()[0] == (
        "each of model.layers.{0..11}.self_attn.k_proj.weight"
        " was copied from another tensor (v_proj in place of k_proj)"
    )
    assert len(outcome.message.splitlines()) == 3 and len(outcome.wrong_tensors) == 12


def test_an_answer_of_nothing_is_a_crash_and_one_to_an_invalid_case_is_accepted():
    assert outcome_of(lambda request: None, model_case("llama")).verdict == "crash"
    invalid = model_case("llama", defect={"kind": "missing_tensors", "match": "*.k_proj.*"})
    assert outcome_of(copy, invalid).verdict == "accepted"


def test_the_previous_checkpoint_is_the_same_model_with_other_values():
    def convert(request):
        earlier, now = read_output(request.previous), request.state_dict(0)
        assert earlier.keys() == now.keys() and not any(torch.equal(earlier[name], now[name]) for name in now)
        return earlier

    assert outcome_of(convert, model_case("llama", reload=True), features=["reload"]).cause == "stale"
    assert not any(name.startswith("previous") for name in made_whole(model_case("llama")).inputs)


def test_each_of_several_causes_is_named():
    def spoil(held):
        swapped = {name: held[name.replace("k_proj", "v_proj")] for name in held}
        return {
            name: t for name, t in swapped.items() if not name.startswith(("model.norm", "model.layers.1.in"))
        }

    outcome = outcome_of(editing(spoil), model_case("llama"))
    assert outcome.cause is None and outcome.message.count("likely cause: ") == 2
    assert "each of model.layers.1.input_layernorm.weight and model.norm.weight is missing" in outcome.message


def test_a_helper_for_boxes_says_what_to_do_instead():
    with pytest.raises(TypeError, match="return the dict or the path"):
        outcome_of(lambda request: request.answer(request.state_dict(0)), model_case("llama"))


@pytest.mark.parametrize("model", ["llama-tied", "mixtral"])
def test_a_prefix_on_every_name_is_one_finding(model):
    case = model_case(model, "dcp:world=1")
    prefixed = editing(lambda held: {f"model.{name}": tensor for name, tensor in held.items()})
    finding, count, cause = outcome_of(prefixed, case).message.splitlines()
    assert finding == "every tensor has the extra prefix model."
    assert count.split()[0] == count.split()[2] and cause == "likely cause: a name is mapped wrongly"


def test_a_tensor_under_a_wrong_name_counts_once():
    case = model_case("llama")
    renamed = editing(lambda held: {name.replace("lm_head", "head"): tensor for name, tensor in held.items()})
    assert "\n1 of 21 tensors is wrong" in outcome_of(renamed, case).message


@pytest.mark.parametrize(
    ("copied", "lost", "verdict"),
    [
        ("model.embed_tokens.weight", None, "pass"),
        ("lm_head.weight", None, "wrong"),
        ("model.embed_tokens.weight", "model.embed_tokens.weight", "wrong"),
    ],
)
def test_an_mtp_layer_may_have_right_copies_of_the_embedding_and_the_head(copied, lost, verdict):
    def as_published(tensors):
        tensors["model.layers.2.embed_tokens.weight"] = tensors[copied].clone()
        tensors["model.layers.2.shared_head.head.weight"] = tensors["lm_head.weight"].clone()
        return {name: tensor for name, tensor in tensors.items() if name != lost}

    assert outcome_of(editing(as_published), model_case("deepseek-v3-mtp")).verdict == verdict
