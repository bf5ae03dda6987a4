"""`Request.answer` and `read_output` pass on what is right and hide nothing that is wrong."""

import json

import pytest
import torch
from safetensors.torch import save_file

from shardcheck import read_output
from shardcheck.kit.outputs import BadOutput
from tests.helpers import cases_of, outcomes

TO_RANKS = """
tensors = { gate_up = [8, 2], embed = [5, 2], scale = [] }
target.mesh = { tp = 2 }
target.shard = [
    { match = "gate_up", dims = { tp = 0 }, sections = [4, 4] },
    { match = "embed", dims = { tp = 0 }, pad_to = 6 },
]
"""
ONE = torch.ones(2)
SPOILERS = {
    "missing": lambda state: {name: tensor for name, tensor in state.items() if name != "embed"},
    "extra": lambda state: state | {"stray": ONE},
    "extra under a target's key": lambda state: state | {"rank0/scale": state["scale"]},
    "longer": lambda state: state | {"embed": torch.cat([state["embed"], torch.zeros(1, 2)])},
    "longer sections": lambda state: state | {"gate_up": torch.cat([state["gate_up"], torch.zeros(1, 2)])},
    "flattened": lambda state: state | {"gate_up": state["gate_up"].flatten()},
    "scalar as vector": lambda state: state | {"scale": state["scale"].reshape(1)},
    "cast": lambda state: state | {"embed": state["embed"].double()},
}


def verdict(reshard, recipe=TO_RANKS):
    implementation = type("Converter", (), {"reshard": staticmethod(reshard)})
    [outcome] = outcomes(implementation, cases_of(recipe)).values()
    return outcome.verdict


def rank_states(request):
    state = request.state_dict(0)
    return [
        state | {"gate_up": state["gate_up"][rows], "embed": embed}
        for rows, embed in zip(([0, 1, 4, 5], [2, 3, 6, 7]), state["embed"].chunk(2), strict=True)
    ]


def test_whole_tensors_are_cut_and_padded():
    assert verdict(lambda request: request.answer(request.state_dict(0))) == "pass"


def test_whole_tensors_are_cut_into_flat_ranges():
    recipe = (
        'tensors = { a = [3], b = [2, 2] }\ntarget = { mesh.dp = 2, flat = [{ match = "*", over = "dp" }] }'
    )
    assert verdict(lambda request: request.answer(request.state_dict(0)), recipe) == "pass"


def test_ranks_are_split_into_sections_and_padded():
    assert verdict(lambda request: request.answer(rank_states(request))) == "pass"
    assert verdict(lambda request: request.answer(dict(enumerate(rank_states(request))))) == "pass"


def test_ranks_may_be_files():
    def reshard(request):
        paths = [request.output / f"{rank}.pt" for rank in range(2)]
        for state, path in zip(rank_states(request), paths, strict=True):
            torch.save(state, path)
        return request.answer(paths)

    assert verdict(reshard) == "pass"


@pytest.mark.parametrize(
    ("fill", "expected"), [([[0.0, 0.0]], "pass"), ([[0.0, 1.0]], "wrong"), ([], "wrong")]
)
def test_a_converters_own_padding_is_judged(fill, expected):
    def reshard(request):
        first, last = rank_states(request)
        last["embed"] = torch.cat([last["embed"], torch.tensor(fill).reshape(-1, 2)])
        return request.answer([first, last], padding=True)

    assert verdict(reshard) == expected


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_no_mistake_is_hidden(spoil):
    assert verdict(lambda request: request.answer(spoil(request.state_dict(0)))) == "wrong"
    assert verdict(lambda r: r.answer([rank_states(r)[0], spoil(rank_states(r)[1])])) == "wrong"


def test_a_missing_or_extra_rank_is_wrong():
    assert verdict(lambda request: request.answer(rank_states(request)[:1])) == "wrong"
    assert verdict(lambda request: request.answer(rank_states(request) * 2)) == "wrong"


def test_a_short_tensor_does_not_pass_for_the_window_that_it_equals():
    recipe = 'tensors.w = [4]\ntarget.box = [{ tensor = "w", extent = [2] }]'
    assert verdict(lambda request: request.answer({"w": request.state_dict(0)["w"][:2]}), recipe) == "wrong"


def test_a_tensor_that_no_target_wants_is_extra_only_if_it_should_not_exist():
    assert (
        verdict(lambda r: r.answer(r.state_dict(0)), 'tensors."{a,b}" = [2]\ntarget.only = ["a"]') == "pass"
    )
    renamed = 'tensors.a = [2]\nstatements = ["a -> b"]'
    assert verdict(lambda r: r.answer({"b": r.state_dict(0)["a"]}), renamed) == "pass"
    assert verdict(lambda r: r.answer(dict.fromkeys("ab", r.state_dict(0)["a"])), renamed) == "wrong"


def test_unreadable_output_is_a_crash_and_never_a_refusal():
    def reshard(request):
        (request.output / "model.safetensors").write_bytes(b"short")
        return request.answer(request.output)

    assert verdict(reshard) == "crash"


def test_nested_keys_are_joined_and_other_values_left_out(tmp_path):
    torch.save({"model": {"w": ONE, "layers": [ONE]}, "step": 3}, tmp_path / "model.pt")
    assert list(read_output(tmp_path)) == list(read_output(str(tmp_path / "model.pt")))
    assert list(read_output(tmp_path)) == ["model.w", "model.layers.0"]


def test_a_folder_is_read_with_its_index_and_without_its_other_files(tmp_path):
    for name in "ab":
        save_file({name: ONE}, tmp_path / f"{name}.safetensors")
    (tmp_path / "training_args.bin").write_bytes(b"not weights")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}))
    assert list(read_output(tmp_path)) == ["a", "b"]
    index.write_text(json.dumps({"weight_map": {"a": "a.safetensors"}}))
    with pytest.raises(BadOutput, match=r"puts 'b' in no file, but it is in b\.safetensors"):
        read_output(tmp_path)


def test_a_tensor_in_two_files_is_not_chosen_between(tmp_path):
    for name in "ab":
        save_file({"w": ONE}, tmp_path / f"{name}.safetensors")
    with pytest.raises(BadOutput, match="'w' is in both"):
        read_output(tmp_path)


def test_nothing_written_is_said_so(tmp_path):
    with pytest.raises(BadOutput, match="wrote nothing"):
        read_output(tmp_path / "absent")
    with pytest.raises(BadOutput, match="holds no"):
        read_output(tmp_path)
