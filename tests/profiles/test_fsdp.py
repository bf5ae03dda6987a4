"""The FSDP profiles and the reader of rank files, against what real FSDP2 saves on gloo ranks."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial

from shardcheck.authoring.freezing import freeze
from shardcheck.authoring.recipes import parse_recipe
from shardcheck.contract.errors import Refusal
from shardcheck.corpus.discovery import find_cases
from shardcheck.corpus.sources import stored_fragments
from shardcheck.corpus.staging import staged
from shardcheck.kit.request import Request
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.digests import describe
from tests.helpers import cli
from tests.profiles.training import described, digests, save_on_ranks, valid_cases

CASES = valid_cases("fsdp2", "hsdp")
WITH_TP = {
    "purpose": "FSDP2 over tensor parallel shards, which it saves as strided.",
    "tensors": {"q.weight": [8, 3], "o.weight": [3, 4]},
    "source": {
        "mesh": {"fsdp": 2, "tp": 2},
        "shard": [
            {"match": "q.*", "dims": {"fsdp": 0, "tp": 0}, "order": ["tp", "fsdp"]},
            {"match": "o.*", "dims": {"fsdp": 0, "tp": 1}},
        ],
    },
}
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


@pytest.fixture(scope="module")
def with_tp(tmp_path_factory):
    root = tmp_path_factory.mktemp("cases")
    freeze([parse_recipe(WITH_TP)], root)
    return find_cases(root)[0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory, with_tp):
    return save_on_ranks("tests.profiles.fsdp_saving", [*CASES, with_tp], tmp_path_factory.mktemp("fsdp"))


@pytest.fixture
def folder(saved, tmp_path):
    return Path(shutil.copytree(saved / "fsdp2/even-3-ranks", tmp_path / "checkpoint"))


def rank_file(folder, rank, size=3):
    return folder / f"model_world_size_{size}_rank_{rank}.pt"


def refusal(path):
    with pytest.raises(Refusal) as caught:
        digests(path)
    return str(caught.value)


@each_case
def test_each_rank_holds_what_the_case_says(case, saved):
    layout = case.request["source_layout"]
    for rank in range(layout["world_size"]):
        state = torch.load(rank_file(saved / case.id, rank, layout["world_size"]), weights_only=False)
        real = {name: t.to_local() if isinstance(t, DTensor) else t for name, t in state.items()}
        ours = {f.logical_tensor_id: payload for f, payload in stored_fragments(case) if f.rank == rank}
        assert {n: describe(to_numpy(t)) for n, t in real.items()} == {
            n: describe(a) for n, a in ours.items()
        }
        for name, tensor in state.items():
            axes = zip(dict(layout["mesh"]), getattr(tensor, "placements", ()), strict=False)
            cuts = [[axis, placement.dim] for axis, placement in axes if placement.is_shard()]
            assert cuts == layout["placements"][name]["cuts"]


@each_case
def test_real_rank_files_have_the_digests_of_the_whole_model(case, saved):
    assert digests(saved / case.id) == described(case)


def test_strided_shards_are_read(with_tp, saved):
    assert b"_StridedShard" in rank_file(saved / with_tp.id, 0, 4).read_bytes()
    assert digests(saved / with_tp.id) == described(with_tp)


def test_rank_files_from_the_request_helper_are_read_under_any_name_and_nesting():
    case = next(case for case in CASES if case.id == "hsdp/buffers-2x2")
    with staged(case) as stage:
        request = Request(stage.input, case.request, stage.output)
        folder = request.write_ranks(
            "rank-{rank:05}.pth", dtensors=True, wrap=lambda _, s: {"m": s, "step": 3}
        )
        assert digests(folder) == {f"m.{name}": facts for name, facts in described(case).items()}
        (folder / "rank-00003.pth").unlink()
        assert "rank-00003.pth: is missing" in refusal(folder)


def test_the_trainers_other_rank_files_are_not_the_model(folder):
    before = digests(folder)
    torch.save({"step": torch.ones(1)}, folder / "optim_world_size_3_rank_0.pt")
    assert digests(folder) == before


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_a_missing_rank_is_named(folder, rank):
    rank_file(folder, rank).unlink()
    assert refusal(folder).startswith(f"{rank_file(folder, rank)}: is missing")


def test_a_missing_rank_is_named_even_if_its_shards_are_empty(saved, tmp_path):
    folder = Path(shutil.copytree(saved / "fsdp2/uneven-one-row-4-ranks", tmp_path / "checkpoint"))
    rank_file(folder, 3, 4).unlink()
    assert refusal(folder).startswith(f"{rank_file(folder, 3, 4)}: is missing")


def test_one_rank_file_is_not_taken_for_the_checkpoint(folder):
    assert "rank_1.pt: is missing" in refusal(rank_file(folder, 0))


def test_a_copy_of_another_ranks_file_is_named(folder):
    shutil.copy(rank_file(folder, 0), rank_file(folder, 2))
    assert refusal(folder).startswith(f"{rank_file(folder, 2)}: was written by rank 0, not rank 2")


@pytest.mark.parametrize("name", ["model_world_size_3_rank_01.pt", "model_world_size_3_rank_1 (1).pt"])
def test_a_second_file_for_a_rank_is_named(folder, name):
    shutil.copy(rank_file(folder, 1), folder / name)
    assert name in refusal(folder)


@pytest.mark.parametrize(
    ("other", "size", "rank", "named_size"),
    [("uneven-3-ranks", 3, 0, 3), ("even-bfloat16-4-ranks", 4, 3, 3), ("even-bfloat16-4-ranks", 4, 1, 4)],
)
def test_a_file_of_another_checkpoint_is_named(folder, saved, other, size, rank, named_size):
    foreign = shutil.copy(rank_file(saved / "fsdp2" / other, rank, size), rank_file(folder, rank, named_size))
    assert refusal(folder).startswith(f"{foreign}: ")
    assert "another checkpoint" in refusal(folder)


def test_plain_shards_are_not_guessed_at(tmp_path):
    for rank in range(2):
        torch.save({"w": torch.ones(2)}, tmp_path / f"rank{rank}.pt")
    assert "holds no DTensor" in refusal(tmp_path)


def test_a_partial_dtensor_is_refused(folder):
    for rank in range(3):
        state = torch.load(rank_file(folder, rank), weights_only=False)
        state["fc.bias"]._spec.__dict__["placements"] = (Partial(),)
        torch.save(state, rank_file(folder, rank))
    assert "'fc.bias' is a Partial DTensor" in refusal(folder)


def test_code_in_a_rank_file_is_not_run(folder, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": MakesFolder()}, rank_file(folder, 1))
    assert refusal(folder).startswith(f"{rank_file(folder, 1)}: ")
    assert not (tmp_path / "ran").exists()


def test_the_commands_take_rank_files(saved, folder, tmp_path):
    done = cli("digest", folder, "--json")
    assert json.loads(done.stdout)["tensors"] == digests(folder)
    assert cli("diff", saved / "fsdp2/ties-untied-4-ranks", saved / "hsdp/ties-untied-1x3").returncode == 1
    assert cli("capture", folder, "--out", tmp_path / "cases").returncode == 0
    (captured,) = find_cases(tmp_path / "cases")
    assert len(captured.request["files"]) == 3
    assert captured.request["source_layout"]["mesh"] == [["fsdp", 3]]
