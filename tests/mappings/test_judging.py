"""The target `any` with no mapping: `wrong` or `unproven`, and never `pass`."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from shardcheck.tensors import gguffile
from tests.mappings import converters
from tests.model_helpers import model_case, outcome_of

Q = "model.layers.{}.self_attn.q_proj.weight".format


def judged(converter, model="llama-many-heads", source="hf"):
    return outcome_of(converters.as_function(converter), model_case(model, source, "any"))


def edited(edit):
    return lambda state, config: state | edit(state)


def with_element(value):
    def edit(state):
        tensor = state[Q(1)].clone()
        tensor[2, 3] = value
        return {Q(1): tensor}

    return edited(edit)


def experts_as_text(state, config):
    experts = sorted(name for name in state if ".experts." in name)
    return converters.like_llama_cpp({name: state[name] for name in (*experts, *state)}, config)


@pytest.mark.parametrize("model", ["llama", "llama-tied"])
@pytest.mark.parametrize(
    "converter",
    ["kept", "like_llama_cpp", "halved", "tensor_parallel", "pipelined", "like_jax", "partly_rotary"],
)
def test_a_right_converter_is_unproven(converter, model):
    assert judged(getattr(converters, converter), model).verdict == "unproven"


@pytest.mark.parametrize("model", ["deepseek-v3", "qwen3-next", "gpt-oss"])
def test_layers_of_several_kinds_break_no_rule(model):
    assert judged(converters.like_llama_cpp, model).verdict == "unproven"


@pytest.mark.parametrize(
    ("converter", "message"),
    [
        (with_element(torch.inf), "1 elements of the answer are not finite"),
        (with_element(7.0), "1 elements of the answer are not the model's"),
        (with_element(0.0), "1 elements of the model are nowhere"),
        (edited(lambda state: {Q(0): state[Q(0)][1:]}), "24 elements of the model are nowhere"),
        (edited(lambda state: {Q(1): state[Q(0)]}), f"tensors that the logits need are lost: {Q(1)}"),
        (edited(lambda state: {Q(1): state[Q(1)].flip(0)}), f"{Q(1)} is treated unlike {Q(0)}"),
        (edited(lambda state: {Q(2): state[Q(2)] * 2}), f"{Q(2)} is treated unlike {Q(0)}"),
        (edited(lambda state: {Q(2): state[Q(2)].bfloat16()}), f"{Q(2)} is treated unlike {Q(0)}"),
        (edited(lambda state: {Q(1): state[Q(2)], Q(2): state[Q(1)]}), "out of order"),
    ],
)
def test_what_an_answer_shows_by_itself(converter, message):
    outcome = judged(converter)
    assert outcome.verdict == "wrong" and message in outcome.message


def test_experts_in_the_order_of_their_names_are_wrong():
    outcome = judged(experts_as_text, "qwen3-moe-many-experts")
    assert (outcome.verdict, outcome.cause) == ("wrong", "expert_order")


def test_an_added_tensor_and_a_tower_that_is_left_out_are_named():
    outcome = judged(
        lambda *given: converters.like_llama_cpp(converters.text_only(*given), given[1]), "qwen3-vl"
    )
    assert outcome.verdict == "unproven"
    assert "\nleft out: model.visual." in outcome.message and "\nadded: rope_freqs" in outcome.message


def test_ranks_may_hold_different_numbers_of_experts():
    def convert(request):
        state, ranks = request.state_dict(0), [{}, {}]
        for name in [name for name in state if ".experts." in name]:
            start, number, end = re.fullmatch(r"(.*experts)\.(\d+)(.*)", name).groups()
            ranks[number != "0"].setdefault(start + end, []).append(state.pop(name))
        return [state | {name: torch.stack(parts) for name, parts in held.items()} for held in ranks]

    assert outcome_of(convert, model_case("qwen3-moe", "hf", "any")).verdict == "unproven"


def test_an_mtp_layer_may_go_only_if_that_is_declared():
    def convert(request):
        return {name: tensor for name, tensor in request.state_dict(0).items() if "layers.2." not in name}

    case = model_case("deepseek-v3-mtp", "hf", "any")
    assert outcome_of(convert, case).verdict == "wrong"
    assert outcome_of(convert, case, drops=["mtp"]).verdict == "unproven"


def test_half_a_tower_is_wrong():
    outcome = judged(
        lambda state, _: {n: t for n, t in state.items() if "visual.merger" not in n}, "qwen3-vl"
    )
    assert outcome.verdict == "wrong"


def test_a_result_must_not_depend_on_the_cut():
    def convert(request):
        ranks = [request.state_dict(rank) for rank in range(request.document["source_ranks"])]
        # Gate and up stay as each rank had them, in turns.
        return {
            name: torch.cat([held[name] for held in ranks], int("proj" in name or "fc2" in name))
            if "norm" not in name
            else ranks[0][name]
            for name in ranks[0]
        }

    outcome = outcome_of(convert, model_case("llama", "megatron:tp=2", "any"))
    assert outcome.verdict == "wrong" and "depends on how the source is cut" in outcome.message


def _as_numpy(state):
    return {name: tensor.numpy() for name, tensor in state.items()}


def _in_files(state, folder):
    for name, array in _as_numpy(state).items():
        np.save(folder / f"{name}.npy", array)


WRITERS = {
    "safetensors": lambda state, folder: save_file(state, folder / "w.safetensors"),
    "torch": lambda state, folder: torch.save({"step": torch.tensor(3), "model": state}, folder / "w.pt"),
    "npz": lambda state, folder: np.savez_compressed(folder / "w.npz", **_as_numpy(state)),
    "npy": _in_files,
    "gguf": lambda state, folder: (folder / "w.gguf").write_bytes(gguffile.encode({}, _as_numpy(state))),
    "ranks": lambda state, folder: [torch.save(state, folder / f"rank{rank}.pth") for rank in range(2)],
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("verdict", ["unproven", "wrong"])
def test_each_kind_of_file_is_read(kind, verdict):
    def convert(request):
        state = request.state_dict(0)
        WRITERS[kind]({n: t for n, t in state.items() if verdict == "unproven" or n != Q(0)}, request.output)

    outcome = outcome_of(convert, model_case("llama", "hf", "any"))
    assert outcome.verdict == verdict and ("nothing is lost" in outcome.message) == (verdict == "unproven")


def test_a_damaged_file_of_a_known_format_is_a_fault():
    def convert(request):
        (request.output / "model.gguf").write_bytes(b"GGUF")

    assert outcome_of(convert, model_case("llama", "hf", "any")).verdict == "wrong"
