import math

import pytest
import torch

from shardcheck.corpus.discovery import find_cases
from shardcheck.impls.reference import Reference
from tests.checkpoints import samples
from tests.checkpoints.samples import LAYOUTS
from tests.helpers import outcomes


@pytest.fixture
def capture(run, tmp_path):
    """The fragments of the captured case, once it is verified and the reference has passed it."""

    def call(path, *options):
        assert run("capture", path, "--out", tmp_path / "cases", *options).status == 0
        assert run("verify", tmp_path / "cases").status == 0
        (case,) = find_cases(tmp_path / "cases")
        assert outcomes(Reference(), [case])[case.id].verdict == "pass"
        return case.request

    return call


def test_names_dtypes_and_uneven_cuts_stay_and_the_weights_go(capture, tmp_path):
    tensors = {
        "rows": torch.randn(1001, 300).bfloat16(),
        "even": torch.randn(64, 400),
        "steps": torch.tensor(7),
    }
    fragments = capture(samples.save_dcp(tmp_path / "big run", tensors, 4))["fragments"]
    cuts = {
        name: [
            (f["dtype"], f["element_extent"])
            for f in sorted(fragments, key=lambda f: f["element_offset"])
            if f["fqn"] == name
        ]
        for name in tensors
    }
    assert cuts == {
        "rows": [("bfloat16", [3, 2])] * 3 + [("bfloat16", [2, 2])],
        "even": [("float32", [2, 2])] * 4,
        "steps": [("int64", [])],
    }
    (tmp_path / "cases").rename(tmp_path / "first")
    (tmp_path / "big run").rename(tmp_path / "old")
    capture(samples.save_dcp(tmp_path / "big run", {name: -tensor for name, tensor in tensors.items()}, 4))
    for path in (tmp_path / "first").rglob("*.*"):
        assert path.read_bytes() == (tmp_path / "cases" / path.relative_to(tmp_path / "first")).read_bytes()


def test_oblongs_stay_oblong_and_squares_square(capture, tmp_path):
    tensors = {"wide": torch.ones(50, 90), "tall": torch.ones(90, 50), "square": torch.ones(70, 70)}
    fragments = capture(samples.save_single(tmp_path / "w.safetensors", tensors))["fragments"]
    assert {f["fqn"]: f["global_shape"] for f in fragments} == {
        "wide": [2, 3],
        "tall": [3, 2],
        "square": [2, 2],
    }


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_piece_of_any_layout_is_kept(run, capture, tmp_path, layout):
    path = samples.save_single(tmp_path / "w.safetensors", samples.model())
    run("reshard", path, tmp_path / "ours", "--layout", samples.write_layout(tmp_path, layout))

    def pattern(fragments):
        return sorted(
            (f["fqn"], f["topology_coordinates"][0], "flat_range" in f, not math.prod(f["element_extent"]))
            for f in fragments
        )

    assert pattern(capture(tmp_path / "ours")["fragments"]) == pattern(samples.fragments(tmp_path / "ours"))


def test_ties_and_labels_are_kept_and_a_target_can_be_given(capture, tmp_path, labelled):
    layout = samples.write_layout(tmp_path, {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]})
    request = capture(labelled, "--layout", layout)
    assert {(f["fqn"], f["role"], f["component_id"], f["tie_group_id"]) for f in request["fragments"]} == {
        ("embed", "parameter", "model", "embed"),
        ("head", "parameter", "model", "embed"),
        ("m", "optimizer_state", "adam", None),
    }
    assert {target["rank"] for target in request["targets"]} == {0, 1}


def test_braces_in_a_name_are_kept(capture, tmp_path):
    callback = "ModelCheckpoint{'monitor': 'loss', 'mode': 'min'}"
    torch.save(
        {"callbacks": {callback: {"best": torch.tensor(1.0)}}, "w{0..1}": torch.ones(9)}, tmp_path / "a.ckpt"
    )
    names = {fragment["fqn"] for fragment in capture(tmp_path / "a.ckpt")["fragments"]}
    assert names == {f"callbacks.{callback}.best", "w{0..1}"}


def test_nothing_is_replaced_or_put_in_the_source(run, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", samples.model())
    assert run("capture", folder, "--out", tmp_path / "cases", "--json").json["case"] == "captured/dcp"
    run("capture", folder, "--out", tmp_path / "cases").assert_refused("already exists")
    run("capture", folder, "--out", folder / "cases").assert_refused("inside the source")
    run("capture", folder, "--out", tmp_path / "cases", "--name", "../up").assert_refused("name")


def test_cuts_that_a_mesh_makes_are_captured_as_that_mesh(run, capture, tmp_path):
    tensors = {"rows[0]": torch.ones(1001, 30), "columns": torch.ones(7, 2), "norm": torch.ones(9)}
    rules = [{"match": "rows*", "dims": {"tp": 0}}, {"match": "columns", "dims": {"tp": 1}}]
    layout = samples.write_layout(tmp_path, {"mesh": {"dp": 2, "tp": 3}, "shard": rules})
    path = samples.save_single(tmp_path / "w.safetensors", tensors)
    run("reshard", path, tmp_path / "ours", "--layout", layout)
    captured = capture(tmp_path / "ours")["source_layout"]
    assert captured["mesh"] == [["dp", 2], ["tp", 3]]
    cuts = {name: placement["cuts"] for name, placement in captured["placements"].items()}
    assert cuts == {"rows[0]": [["tp", 0]], "columns": [["tp", 1]], "norm": []}
