"""What the judge makes of an engine's logits, on frozen cases and so without transformers."""

import json

import numpy as np
import pytest
from examples.tiny_engine import Model, convert

import shardcheck
from shardcheck.contract.errors import InputError, Unsupported
from shardcheck.logits.error import TOLERANCE
from shardcheck.logits.probe import LOGITS, TOKEN_IDS
from shardcheck.models.catalogue import architectures
from tests.engine_helpers import cases_of, verdict_on


def port(request):
    convert(request.checkpoint, request.output / "model.npz")
    return request.output / "model.npz"


def logits(checkpoint, token_ids):
    return Model(checkpoint).forward(token_ids)


def then(change):
    return lambda checkpoint, token_ids: change(logits(checkpoint, token_ids))


def raising(exception):
    def function(*_):
        raise exception

    return function


@pytest.mark.parametrize("model", ["llama", "llama-tied", "llama-square"])
def test_an_engine_that_shares_no_code_with_transformers_agrees_far_inside_the_tolerance(model):
    outcome = verdict_on(port, logits, model)
    assert (outcome.verdict, outcome.not_judged) == ("pass", ["the tokenizer"])
    assert float(outcome.message.removeprefix("the logits agree to ")) < TOLERANCE / 100


@pytest.mark.parametrize(
    ("engine", "verdict", "said"),
    [
        (then(np.ndarray.tolist), "pass", "agree"),
        (then(lambda x: np.pad(x, [(0, 0), (0, 12)], constant_values=np.nan)), "pass", "agree"),
        (
            then(lambda x: x[-1]),
            "wrong",
            "the shape [52], where 52 tokens and a vocabulary of 52 need [52, 52]",
        ),
        (then(lambda x: x[None]), "wrong", "the shape [1, 52, 52]"),
        (then(lambda x: x[:, :-1]), "wrong", "the shape [52, 51]"),
        (then(lambda x: np.where(np.arange(52)[:, None] < 7, x, np.nan)), "wrong", "the first at position 7"),
        (then(lambda x: x * np.inf), "wrong", "are infinite"),
        (then(lambda x: x * 0), "wrong", "off by"),
        (then(lambda x: x / 2), "wrong", "likely cause: the logits are multiplied by 0.5"),
        (then(lambda x: x - np.log(np.exp(x).sum(1, keepdims=True))), "wrong", "as log-probabilities are"),
        (then(lambda x: None), "crash", "logits() returned an unusable NoneType"),
        (then(lambda x: [[1.0], [1.0, 2.0]]), "crash", "logits() returned an unusable list"),
        (raising(KeyError("wq")), "crash", "the engine: KeyError: 'wq'"),
        (raising(Unsupported("no kernel")), "unsupported", "no kernel"),
    ],
)
def test_whatever_an_engine_does_has_a_verdict(engine, verdict, said):
    outcome = verdict_on(port, engine, "llama")
    assert (outcome.verdict, said in outcome.message) == (verdict, True), outcome.message


def test_a_setting_may_be_followed_or_refused_but_not_ignored():
    outcomes = {name: verdict_on(port, logits, "llama", name) for name in cases_of("llama") if name}
    assert "agree" in outcomes["rope_theta"].message
    assert outcomes["hidden_act"].message.startswith("refused this setting")
    failed = {name: outcome.cause for name, outcome in outcomes.items() if outcome.verdict != "pass"}
    assert failed == {f"rope_scaling.{kind}": "setting_ignored" for kind in ("linear", "yarn", "llama3")}


def test_a_port_that_refuses_everything_earns_no_setting():
    assert verdict_on(raising(ValueError()), logits, "llama", "rope_theta").verdict == "unproven"


def test_a_converter_that_changes_its_input_is_wrong_whatever_its_logits():
    def tidying(request):
        answer = port(request)
        (request.checkpoint / "config.json").write_text("{}")
        return answer

    assert verdict_on(tidying, logits, "llama").message == "changed its input file config.json"


def test_an_adapter_is_judged_by_the_model_that_it_adds_up_to():
    def merging(strength):
        def convert_model(request):
            arrays = dict(np.load(port(request)))
            config = json.loads((request.checkpoint / "adapter/adapter_config.json").read_text())
            factors = shardcheck.read_output(request.checkpoint / "adapter")
            for name in [name for name in factors if "lora_A" in name]:
                delta = (factors[name.replace("lora_A", "lora_B")] @ factors[name]).numpy()
                weight = name.removeprefix("base_model.model.").replace(".lora_A", "")
                arrays[weight] += strength * config["lora_alpha"] / config["r"] * delta
            np.savez(request.output / "model.npz", **arrays)
            return request.output / "model.npz"

        return verdict_on(convert_model, logits, "llama", reads="hf:adapter=lora").verdict

    assert [merging(strength) for strength in (1, 0, 0.9)] == ["pass", "wrong", "wrong"]


@pytest.mark.parametrize("model", [each.name for each in architectures()])
def test_each_built_in_architecture_has_frozen_logits_of_every_token(model):
    cases = cases_of(model)
    assert len(cases) > 4 and all(case.folder for case in cases.values())
    ids, expected = cases[None].tensors[TOKEN_IDS], cases[None].tensors[LOGITS]
    config = cases[None].request["base_config"]
    pictures = {config[key] for key in ("image_token_id", "video_token_id") if key in config}
    assert {*ids.ravel().tolist()} == {*range(expected.shape[-1])} - pictures


def test_check_takes_an_engine():
    with pytest.raises(AssertionError, match=r"llama-rope_scaling\.linear: wrong"):
        shardcheck.check(port, reads="hf", engine=logits, model="llama")
    with pytest.raises(AssertionError, match="llama-tied: crash: the engine: KeyError"):
        shardcheck.check(port, reads="hf", engine=raising(KeyError()), model="llama-tied")
    with pytest.raises(TypeError, match="engine= takes"):
        shardcheck.check(port, reads="hf", engine=Model, model="llama")
    with pytest.raises(InputError, match="its logits show nothing"):
        shardcheck.check(port, reads="hf:quant=fp8-tensor", engine=logits, model="llama")


@pytest.mark.parametrize("writes", ["any", "hf"])
@pytest.mark.parametrize("name", ["model.onnx", "model.bin"])
def test_a_format_that_we_cannot_read_is_a_usage_error_that_names_the_option(writes, name):
    def foreign(request):
        (request.output / "config.json").write_text("{}")
        (request.output / name).write_bytes(b"\x06\0\0\0" + bytes(range(256)))

    with pytest.raises(InputError, match=f"wrote {name}, .* --impl-engine="):
        shardcheck.check(foreign, reads="hf", writes=writes, model="llama-square")
