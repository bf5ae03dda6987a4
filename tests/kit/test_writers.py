"""What `Request` writes, read back with the libraries' own readers."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.distributed.checkpoint import FileSystemReader

from shardcheck import Unsupported, read_output
from shardcheck.kit import dtensors
from shardcheck.tensors.arrays import to_torch
from tests.helpers import cases_of, python

HSDP = """
tensors = { w = [5, 2], b = [1], mask = { shape = [2], dtype = "bool", role = "persistent_buffer" } }
source = { mesh = { dp = 2, fsdp = 2 }, shard = [{ match = "[wb]", dims = { fsdp = 0 } }] }
"""
FUSED = """
tensors = { gate_up = [8, 2], embed = [5, 2] }
source.mesh = { tp = 2 }
source.shard = [
    { match = "gate_up", dims = { tp = 0 }, sections = [4, 4] },
    { match = "embed", dims = { tp = 0 }, pad_to = 8 },
]
"""
FLAT = """
tensors = { a = [3], b = [2, 2] }
source = { mesh = { dp = 2 }, flat = [{ match = "*", over = "dp" }] }
"""
STAGES = """
tensors = { first = [2, 2], last = [3], norm = [2] }
source.mesh = { pp = 2 }
source.shard = [{ match = "first", on = { pp = 0 } }, { match = "last", on = { pp = 1 } }]
"""


def whole(recipe):
    return {key.removeprefix("rank0/"): to_torch(array) for key, array in cases_of(recipe)[0].tensors.items()}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_layouts_are_typed(request_of):
    layout = request_of(HSDP).source_layout
    assert (layout.world_size, layout.mesh) == (4, (("dp", 2), ("fsdp", 2)))
    assert layout.coordinates(2) == {"dp": 1, "fsdp": 0}
    assert (layout.placements["w"].dim, layout.placements["mask"].dim) == (0, None)
    assert request_of(HSDP).target_layout.world_size == 1


def test_explicit_boxes_have_no_layout(request_of):
    with pytest.raises(Unsupported, match="no source_layout"):
        _ = request_of('tensors.w = [2]\nsource.box = [{ tensor = "w" }]').source_layout


def test_steps_have_their_placeholders_expanded(request_of):
    request = request_of('tensors."l.{0..1}.a" = [2]\nstatements = ["l.$LAYER_ID.a -> l.$LAYER_ID.b"]')
    assert [(step.op, *step.inputs, *step.outputs) for step in request.steps] == [
        ("rename", "l.0.a", "l.0.b"),
        ("rename", "l.1.a", "l.1.b"),
    ]
    assert request_of(HSDP).steps == ()


def test_a_state_dict_joins_sections_and_keeps_padding_on_request(request_of):
    request, tensors = request_of(FUSED), whole(FUSED)
    assert_same(
        request.state_dict(1), {"gate_up": tensors["gate_up"][[2, 3, 6, 7]], "embed": tensors["embed"][4:]}
    )
    embed = request.state_dict(1, padding=True)["embed"]
    assert embed.shape == (4, 2) and torch.equal(embed[:1], tensors["embed"][4:])


def test_a_state_dict_gives_flat_ranges_or_the_whole_buffer(request_of):
    request, tensors = request_of(FLAT), whole(FLAT)
    assert_same(request.state_dict(0), {"a": tensors["a"], "b": tensors["b"].flatten()[:1]})
    [(name, buffer)] = request.state_dict(1, padding=True).items()
    assert name == request.source_layout.flat_buffers[0].name
    assert buffer.shape == (4,) and torch.equal(buffer[:3], tensors["b"].flatten()[1:])


def test_a_state_dict_cannot_carry_a_missing_rank(request_of):
    with pytest.raises(Unsupported):
        request_of(FLAT + 'defect = { kind = "drop_fragment", fragment = "*@1" }').state_dict(0)


def test_a_dcp_folder_keeps_the_shards(request_of):
    folder = request_of(HSDP).write_dcp()
    chunks = FileSystemReader(folder).read_metadata().state_dict_metadata["w"].chunks
    assert sorted((*chunk.offsets, *chunk.sizes) for chunk in chunks) == [(0, 0, 3, 2), (3, 0, 2, 2)]
    assert_same(read_output(folder), whole(HSDP))


def test_a_dcp_folder_is_written_where_the_stock_save_would_raise(request_of):
    nested = {"mesh": {"x": 2, "y": 2}, "shard": [{"match": "b", "dims": {"x": 0, "y": 0}}]}
    recipe = {"tensors": {"b": [2]}, "source": nested}
    assert_same(read_output(request_of(recipe).write_dcp()), whole(recipe))


def test_a_hugging_face_folder_has_an_index_if_it_has_several_files(request_of):
    folder = request_of(STAGES).write_hf()
    weight_map = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert set(weight_map.values()) == {f"model-0000{n}-of-00002.safetensors" for n in (1, 2)}
    assert_same({name: load_file(folder / file)[name] for name, file in weight_map.items()}, whole(STAGES))
    assert [path.name for path in request_of("tensors.w = [2]").write_hf().iterdir()] == ["model.safetensors"]


def test_a_missing_rank_stays_in_the_hugging_face_index(request_of):
    folder = request_of(STAGES + 'defect = { kind = "drop_fragment", fragment = "*@1" }').write_hf()
    weight_map = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert [name for name, file in weight_map.items() if not (folder / file).exists()] == ["last"]


def test_a_sharded_source_is_not_joined_for_the_library(request_of):
    with pytest.raises(Unsupported, match="whole tensors"):
        request_of(HSDP).write_hf()


def test_rank_files_are_named_and_wrapped_as_asked(request_of):
    request = request_of(FUSED)
    folder = request.write_ranks("mp_{tp:02}_of_{world_size}/model.pt", wrap=lambda r, state: {r: state})
    assert_same(torch.load(folder / "mp_01_of_2/model.pt"), {1: request.state_dict(1)})
    with pytest.raises(ValueError, match="same file name"):
        request.write_ranks("model.pt")


def test_a_missing_rank_has_no_file(request_of):
    request = request_of(HSDP + 'defect = { kind = "drop_fragment", fragment = "*@[13]" }')
    assert sorted(path.name for path in request.write_ranks(dtensors=True).iterdir()) == [
        "rank_0.pt",
        "rank_2.pt",
    ]


@pytest.mark.parametrize(
    "defect",
    [
        'kind = "drop_fragment", fragment = "*@3"',
        'kind = "drop_fragment", fragment = "*@[01]"',
        'kind = "missing_file", file = "rank-00001.safetensors"',
        'kind = "truncate_file", file = "rank-00002.safetensors"',
    ],
)
def test_a_merger_is_not_asked_to_miss_a_replica(defect, request_of):
    with pytest.raises(Unsupported, match="can do without it"):
        request_of(HSDP + f"defect = {{ {defect} }}").write_ranks(dtensors=True)


def test_zero3_splits_a_parameter_group_into_sub_groups(request_of):
    flat = [{"match": "*", "over": "dp", "joined": False}]
    recipe = {
        "tensors": {"a": [3], "b": [6], "c": [8], "d": [1]},
        "source": {"mesh": {"dp": 2}, "flat": flat},
    }
    tag = request_of(recipe).write_zero() / "global_step0"
    state = torch.load(tag / "zero_pp_rank_0_mp_rank_00_optim_states.pt")["optimizer_state_dict"]
    assert [part.tolist() for part in state["fp32_flat_groups"]] == [[1, 2, 4, 5, 6], [10, 11, 12, 13], [18]]
    shapes = torch.load(tag / "zero_pp_rank_0_mp_rank_00_model_states.pt")["param_shapes"]
    assert [list(part) for part in shapes] == [["a", "b"], ["c"], ["d"]]


def test_a_mesh_is_the_same_where_torch_cannot_be_told_the_rank(request_of, monkeypatch):
    layout = request_of(HSDP).source_layout
    usual = dtensors.mesh_of(layout, 2)
    monkeypatch.setattr(dtensors, "_TAKES_RANK", False)
    monkeypatch.setattr(dtensors, "_mesh", dtensors._mesh.__wrapped__)
    for mesh in (usual, dtensors.mesh_of(layout, 2)):
        assert (mesh.device_type, mesh.mesh.tolist(), [*mesh.get_coordinate()]) == (
            "cpu",
            [[0, 1], [2, 3]],
            [1, 0],
        )


def test_dtensors_load_in_a_process_with_no_group(request_of):
    script = """
import json, sys, torch
from torch.distributed.tensor import DTensor, Replicate, Shard
state = torch.load(sys.argv[1], weights_only=True)
w = state["w"]
assert isinstance(w, DTensor) and type(state["mask"]) is torch.Tensor
assert w.placements == (Replicate(), Shard(0)) and w.shape == (5, 2)
assert w.device_mesh.mesh.tolist() == [[0, 1], [2, 3]] and w.device_mesh.mesh_dim_names == ("dp", "fsdp")
assert list(w.device_mesh.get_coordinate()) == [1, 1] and state["b"].to_local().shape == (0,)
print(json.dumps(w.to_local().tolist()))
"""
    done = python("-c", script, request_of(HSDP).write_ranks(dtensors=True) / "rank_3.pt")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == whole(HSDP)["w"][3:].tolist()


@pytest.mark.parametrize(
    "recipe",
    [
        FUSED,
        FLAT,
        STAGES,
        {"tensors": {"w": [4]}, "source": {"mesh": {"dp": 2}, "deduplicate": True}},
        {
            "tensors": {"w": [4]},
            "source": {
                "mesh": {"x": 2, "y": 2},
                "shard": [{"match": "w", "dims": {"x": 0, "y": 0}, "order": ["y", "x"]}],
            },
        },
    ],
)
def test_a_layout_that_dtensors_would_misstate_is_unsupported(recipe, request_of):
    with pytest.raises(Unsupported):
        request_of(recipe).write_ranks(dtensors=True)


def test_sections_are_joined_along_their_own_dimension_though_another_is_cut_first(request_of):
    layout = {
        "mesh": {"ep": 2, "tp": 2},
        "shard": [{"match": "w", "dims": {"tp": 1, "ep": 0}, "sections": [2, 2]}],
    }
    request = request_of({"tensors": {"w": [2, 4]}, "source": layout, "target": layout})
    states = [request.state_dict(rank) for rank in range(4)]
    assert states[3]["w"].tolist() == [[6, 8]]
    assert request.answer(states)["rank3/w#2"].tolist() == [[8]]
