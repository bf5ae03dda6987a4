import hashlib
import json
import zipfile
import zlib
from io import BytesIO
from pickle import loads

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from shardcheck import reference
from shardcheck.checkpoints.engine import streaming
from shardcheck.checkpoints.storage.local import LocalReader
from shardcheck.checkpoints.tensors.outputs import box_target
from shardcheck.commands import reshard as resharding
from shardcheck.commands.digest import digest
from shardcheck.contract import schemas
from shardcheck.contract.operations import RawRequest
from shardcheck.layouts.layout import parse_layout
from shardcheck.layouts.records import record
from shardcheck.opening.formats import open_checkpoint
from shardcheck.systems.hf import writer as huggingface
from tests.checkpoints import samples
from tests.checkpoints.samples import LAYOUT, LAYOUTS, described, fragments, model


def by_the_reference(folder):
    document = json.loads((folder / "manifest.json").read_text())
    schemas.validate(document, "checkpoint", folder)
    for file in document["files"]:
        data = (folder / file["name"]).read_bytes()
        assert "sha256" in file or file["crc32"] == f"crc32:{zlib.crc32(data):08x}"
        file.setdefault("sha256", f"sha256:{hashlib.sha256(data).hexdigest()}")
    targets = [record(box_target(name, info)) for name, info in open_checkpoint(folder).infos.items()]
    request = {**document, "operation": "reshard", "statements": [], "targets": targets}
    return reference.reshard(RawRequest(folder, request))


def by_safetensors(folder):
    return {name: t for path in folder.glob("*.safetensors") for name, t in load_file(path).items()}


def by_dcp(folder):
    dcp_to_torch_save(folder, folder.parent / "joined.pt")
    return torch.load(folder.parent / "joined.pt")


LOADERS = {"shardcheck": by_the_reference, "hf": by_safetensors, "dcp": by_dcp}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("to", LOADERS)
def test_another_reader_loads_what_we_write(run, tmp_path, small_steps, layout, to):
    folder = samples.save_dcp(tmp_path / "dcp", model(), 4)
    before = samples.snapshot(folder)
    path = samples.write_layout(tmp_path, layout)
    summary = run("reshard", folder, tmp_path / "out", "--layout", path, "--to", to, "--json").json
    schemas.validate(summary, "reshard-summary", "the output")
    assert described(LOADERS[to](tmp_path / "out")) == described(model())
    assert run("digest", tmp_path / "out", "--json").json["tensors"] == described(model())
    assert samples.snapshot(folder) == before


def test_each_rank_gets_the_chunk_that_torch_would_give_it(run, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", model(), 2)
    run("reshard", folder, tmp_path / "out", "--layout", samples.write_layout(tmp_path))
    for rank in range(3):
        wanted = {
            name: tensor.chunk(3, int("embed" not in name))[rank] if "weight" in name else tensor
            for name, tensor in model().items()
        }
        assert described(load_file(tmp_path / f"out/rank-0000{rank}.safetensors")) == described(wanted)
    assert all(fragment["fragment_digest"] for fragment in fragments(tmp_path / "out"))


@st.composite
def layouts(draw):
    mesh = {"a": draw(st.integers(1, 3)), "b": draw(st.integers(1, 3))}
    rule = {"match": "*", "dims": draw(st.dictionaries(st.sampled_from("ab"), st.integers(0, 2)))}
    if draw(st.booleans()):
        return {
            "mesh": mesh,
            "shard": [rule],
            "flat": [{"match": "*", "over": "b"}] * ("b" not in rule["dims"]),
        }
    return {
        "mesh": mesh,
        "shard": [{**rule, "before": draw(st.lists(st.integers(0, 2), min_size=3, max_size=3))}],
    }


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(1, 6)] * 3), layouts(), layouts(), st.permutations([0, 1, 2]), st.integers(1, 40)
)
def test_any_layout_to_any_other_in_steps_of_any_size(tmp_path_factory, shape, first, second, order, words):
    root = tmp_path_factory.mktemp("chain")
    tensor = torch.arange(1.0, 1 + torch.Size(shape).numel()).reshape(shape)
    path = samples.save_single(root / "w.safetensors", {"w": tensor})
    statements = [f"w -> t, permute='{order}'", "t -> v, dtype='float16'"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "STEP_BYTES", 8 * words)
        for name, layout, program in (("a", first, []), ("b", second, statements)):
            plan = resharding.plan_reshard(
                open_checkpoint(path), parse_layout(layout, name), "shardcheck", program
            )
            resharding.write(plan, path := root / name, sync=False)
        assert digest(open_checkpoint(path))["tensors"] == described({"v": tensor.permute(order).half()})


def test_the_source_is_read_once(tmp_path, monkeypatch):
    tensors = {"rows": torch.randn(256, 128), "columns": torch.randn(128, 256)}
    checkpoint = open_checkpoint(samples.save_dcp(tmp_path / "dcp", tensors, 4))
    layout = parse_layout({"mesh": {"tp": 3}, "shard": [{"match": "*", "dims": {"tp": 1}}]}, "layout")
    read, read_into, lengths = LocalReader.read, LocalReader.read_into, []
    monkeypatch.setattr(LocalReader, "read", lambda *a: (lengths.append(a[2]), read(*a))[1])
    monkeypatch.setattr(LocalReader, "read_into", lambda *a: (lengths.append(len(a[2])), read_into(*a)))
    monkeypatch.setattr(streaming, "STEP_BYTES", 2**14)
    # Threads that overtake each other may read a little twice.
    monkeypatch.setattr(streaming, "MAX_THREADS", 1)
    resharding.write(resharding.plan_reshard(checkpoint, layout), tmp_path / "out", sync=False)
    assert sum(lengths) == sum(tensor.nbytes for tensor in tensors.values())


def test_our_dcp_records_are_zips_with_true_crcs(run, tmp_path):
    run("reshard", samples.save_single(tmp_path / "w.safetensors", model()), tmp_path / "out", "--to", "dcp")
    records = loads((tmp_path / "out/.metadata").read_bytes()).storage_data.values()
    assert len(records) == len(model())
    for info in records:
        data = (tmp_path / "out" / info.relative_path).read_bytes()[info.offset :][: info.length]
        assert zipfile.ZipFile(BytesIO(data)).testzip() is None


def test_entries_and_nesting_survive_our_format_and_are_listed_for_hf(run, tmp_path):
    state = {"model": {"w": torch.ones(3, 2)}, "optimizer": {"groups": [{"lr": 0.25, "betas": (0.9, 0.99)}]}}
    samples.save_dcp(tmp_path / "dcp", state, 1)
    run("reshard", tmp_path / "dcp", tmp_path / "ours")
    run("reshard", tmp_path / "ours", tmp_path / "back", "--to", "dcp")
    loaded = by_dcp(tmp_path / "back")
    assert loaded["optimizer"] == state["optimizer"]
    assert torch.equal(loaded["model"]["w"], state["model"]["w"])
    assert (
        "left behind: the entry 'optimizer.groups.0.lr'"
        in run("reshard", tmp_path / "ours", tmp_path / "hf", "--to", "hf").out
    )


@pytest.mark.parametrize("through", ["shardcheck", "dcp"])
def test_side_files_come_back(run, tmp_path, through):
    folder = samples.save_indexed(tmp_path / "hf", model())
    side = {"config.json": b"{}", "manifest.json": b"[1]", "a..b": b"dots", "empty": b""}
    for name, data in {**side, "tf_model.h5": b"old weights"}.items():
        (folder / name).write_bytes(data)
    (folder / "onnx").mkdir()
    left = run("reshard", folder, tmp_path / "between", "--to", through, "--json").json["left_behind"]
    assert left == ["the folder 'onnx'", "the other weights in 'tf_model.h5'"]
    run("reshard", tmp_path / "between", tmp_path / "back", "--to", "hf")
    back = samples.snapshot(tmp_path / "back")
    assert back.pop("model.safetensors")
    assert back == side


def test_a_large_hf_folder_is_cut_into_files_with_an_index(run, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface, "SHARD_BYTES", 150)
    run("reshard", samples.save_dcp(tmp_path / "dcp", model()), tmp_path / "out", "--to", "hf")
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 2
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in model().values())
    loaded = {name: load_file(tmp_path / "out" / file)[name] for name, file in index["weight_map"].items()}
    assert described(loaded) == described(model())


@pytest.mark.parametrize(
    ("statements", "tied"),
    [
        ("", {"embed", "head"}),
        ("head -> output", {"embed", "output"}),
        ("head^T -> head", set()),
        ("head -> _", set()),
    ],
)
def test_labels_are_kept_and_ties_where_they_still_hold(run, tmp_path, labelled, statements, tied):
    (tmp_path / "map.txt").write_text(statements)
    options = ["--statements", tmp_path / "map.txt"] if statements else []
    layout = samples.write_layout(
        tmp_path, {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": -1}}]}
    )
    assert run("reshard", labelled, tmp_path / "out", "--layout", layout, *options).status == 0
    written = fragments(tmp_path / "out")
    assert {each["logical_tensor_id"] for each in written if each["tie_group_id"]} == tied
    labels = {(e["role"], e["component_id"], e["fqn"]) for e in written if e["logical_tensor_id"] == "moment"}
    assert labels == {("optimizer_state", "adam", "m")}
    assert "embed" in by_the_reference(tmp_path / "out")


def test_a_dry_run_tells_the_sizes_and_writes_nothing(run, tmp_path):
    arguments = ["reshard", samples.save_dcp(tmp_path / "dcp", model()), tmp_path / "new/out", "--json"]
    planned = run(*arguments, "--dry-run").json
    assert not (tmp_path / "new").exists()
    assert run(*arguments).json == {**planned, "dry_run": False}
    assert all(
        (tmp_path / "new/out" / file["name"]).stat().st_size == file["size"] for file in planned["files"]
    )


def test_tensors_that_are_left_out_are_listed_and_idle_rules_warned_of(run, tmp_path):
    layout = samples.write_layout(tmp_path, {"shard": [{"match": "porj.weight"}]})
    (tmp_path / "map.txt").write_text("norm.bias -> _")
    done = run(
        "reshard",
        samples.save_dcp(tmp_path / "dcp", model()),
        tmp_path / "out",
        "--layout",
        layout,
        "--statements",
        tmp_path / "map.txt",
    )
    assert "left behind: the tensor 'norm.bias'" in done.out
    assert "'porj.weight' matches no tensor" in done.err


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ({"box": [{"tensor": "mask", "extent": [2]}]}, "no fragment holds element [2] of 'mask'"),
        ({"mesh": {"tp": 2}, "shard": [{"match": "steps", "dims": {"tp": 0}}]}, "'steps'"),
        ({"mesh": {"tp": 2}, "shard": [{"match": "*.weight", "on": {"tp": 2}}]}, "counts from 0"),
        ({"only": ["*.weight"]}, "no rank holds 'norm.bias'"),
        ({**LAYOUT, "flat": [{"match": "*", "over": "tp"}]}, "flat[0].over: 'tp' already cuts"),
        (
            {
                "mesh": {"pp": 2},
                "shard": [{"match": "*", "on": {"pp": 0}}],
                "flat": [{"match": "*", "over": "pp"}],
            },
            "no fragment holds",
        ),
    ],
)
def test_a_layout_that_does_not_fit(run, tmp_path, layout, words):
    path = samples.write_layout(tmp_path, layout)
    done = run("reshard", samples.save_dcp(tmp_path / "dcp", model()), tmp_path / "out", "--layout", path)
    done.assert_refused(path, words)
    assert not (tmp_path / "out").exists()


def test_a_name_is_never_a_path(run, tmp_path):
    tensors = {"../../escape": torch.ones(2), "/absolute": torch.ones(3)}
    path = samples.save_single(tmp_path / "w.safetensors", tensors)
    for to in LOADERS:
        run("reshard", path, tmp_path / "a/b" / to, "--to", to)
        assert run("digest", tmp_path / "a/b" / to, "--json").json["tensors"] == described(tensors)
    assert not [found for found in tmp_path.rglob("*") if found.name in ("escape", "absolute")]


def test_a_name_that_safetensors_keeps_for_itself(run, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", {"__metadata__": torch.ones(2)})
    run("reshard", folder, tmp_path / "out").assert_refused("'__metadata__'")


@pytest.mark.parametrize("step_bytes", [2**16, 2**23])
def test_transposes_larger_than_a_tile(run, tmp_path, monkeypatch, step_bytes):
    monkeypatch.setattr(streaming, "STEP_BYTES", step_bytes)
    tensors = {"near": torch.randn(700, 450), "far": torch.randn(270, 2500), "cube": torch.randn(300, 20, 30)}
    (tmp_path / "map.txt").write_text("near^T -> near, dtype='bfloat16'\nfar^T -> far\ncube^T -> cube")
    path = samples.save_single(tmp_path / "w.safetensors", tensors)
    run("reshard", path, tmp_path / "out", "--to", "hf", "--statements", tmp_path / "map.txt")
    wanted = {
        "near": tensors["near"].T.bfloat16(),
        "far": tensors["far"].T,
        "cube": tensors["cube"].permute(2, 1, 0),
    }
    assert described(by_safetensors(tmp_path / "out")) == described(wanted)
