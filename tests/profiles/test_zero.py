"""The writer and the reader of ZeRO folders, without DeepSpeed.

`saved_by_deepspeed` holds what DeepSpeed 0.20.3 saved for two cases, less its scripts. To make it again:
`python -m tests.libraries.deepspeed.saving OUT cases/zero?/ties-frozen-3-ranks`.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.corpus.discovery import find_cases
from shardcheck.corpus.staging import staged
from shardcheck.kit.request import Request
from shardcheck.strategies.profiles import recipes
from tests.helpers import CHECKOUT, cases_of, cli
from tests.profiles.training import described, digests, valid_cases

CASES = {case.id: case for case in valid_cases("zero2", "zero3")}
REAL = Path(__file__).parent / "saved_by_deepspeed"
each_stage = pytest.mark.parametrize("stage", [2, 3])


def written(case, folder):
    with staged(case) as stage:
        return Request(stage.input, case.request, stage.output).write_zero(folder)


def real_copy(stage, tmp_path):
    """The folder that `latest` names."""
    return Path(shutil.copytree(REAL / f"zero{stage}", tmp_path / "real")) / "global_step0"


def optimizer_file(folder, rank, prefix="bf16_"):
    return folder / f"{prefix}zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"


def refusal(path):
    with pytest.raises(Refusal) as caught:
        digests(path)
    return str(caught.value)


@pytest.mark.parametrize("name", CASES)
def test_a_written_case_has_the_digests_of_its_model_in_float32(name, tmp_path):
    assert digests(written(CASES[name], tmp_path)) == described(CASES[name], widen=True)


@settings(max_examples=30)
@given(recipe=st.sampled_from(["zero2", "zero3"]).flatmap(recipes))
def test_so_has_a_generated_one(recipe, tmp_path_factory):
    (case,) = cases_of(recipe)
    assert digests(written(case, tmp_path_factory.mktemp("zero"))) == described(case, widen=True)


@each_stage
def test_a_real_folder_is_read_from_its_top_or_its_tag(stage):
    expected = described(CASES[f"zero{stage}/ties-frozen-3-ranks"], widen=True)
    assert digests(REAL / f"zero{stage}") == digests(REAL / f"zero{stage}/global_step0") == expected


@each_stage
@pytest.mark.parametrize(
    ("defect", "rank"), [("first-rank", 0), ("middle-rank", 1), ("last-rank", 2), ("file", 1)]
)
def test_a_cases_missing_rank_is_missing_from_the_folder_and_is_named(stage, defect, rank, tmp_path):
    (case,) = find_cases(CHECKOUT / f"cases/zero{stage}/flat-3-ranks-{defect}-missing")
    lost = optimizer_file(written(case, tmp_path) / "global_step0", rank, prefix="")
    assert refusal(tmp_path).startswith(f"{lost}: is missing")


@pytest.mark.parametrize(
    "source",
    [
        {"mesh": {"dp": 2}, "shard": [{"match": "*", "dims": {"dp": 0}}]},
        {"mesh": {"dp": 2}, "flat": [{"match": "*", "over": "dp"}]},
        {"mesh": {"dp": 2}, "flat": [{"match": "a", "over": "dp", "joined": False}]},
        {"mesh": {"dp": 2, "tp": 2}, "flat": [{"match": "*", "over": "dp", "align": 2}]},
    ],
)
def test_other_layouts_are_not_written(source, tmp_path):
    with pytest.raises(Unsupported, match="not laid out as ZeRO"):
        written(cases_of({"tensors": {"a": [4], "b": [4]}, "source": source})[0], tmp_path)


@pytest.mark.parametrize(
    ("stage", "name"), [(2, "mp_rank_00_model_states.pt"), (3, "zero_pp_rank_2_mp_rank_00_model_states.pt")]
)
def test_a_missing_model_file_is_named(stage, name, tmp_path):
    folder = real_copy(stage, tmp_path)
    (folder / name).unlink()
    assert refusal(folder).startswith(f"{folder / name}: is missing")


@each_stage
def test_a_copy_of_another_ranks_file_is_named(stage, tmp_path):
    folder = real_copy(stage, tmp_path)
    copy = shutil.copyfile(optimizer_file(folder, 0), optimizer_file(folder, 1))
    assert refusal(folder).startswith(f"{copy}: was written by rank 0, not rank 1")


@pytest.mark.parametrize(
    "name",
    [
        "zero_pp_rank_1_mp_rank_00_optim_states.pt",
        "bf16_zero_pp_rank_3_mp_rank_00_optim_states.pt",
        "bf16_zero_pp_rank_1_mp_rank_01_optim_states.pt",
        "copy_of_bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt",
        "mp_rank_00_model_states.pt",
    ],
)
def test_a_file_too_many_is_named(name, tmp_path):
    folder = real_copy(3, tmp_path)
    shutil.copyfile(optimizer_file(folder, 1), folder / name)
    assert refusal(folder).startswith(f"{folder / name}: ")


@pytest.mark.parametrize(
    ("ours", "other", "cause"),
    [
        ("zero3/flat-3-ranks", "zero2/flat-3-ranks", "the stage is 2"),
        ("zero3/flat-3-ranks", "zero3/flat-scalar-4-ranks", "the world size is 4"),
        ("zero3/flat-3-ranks", "zero3/buffers-integers-3-ranks", "it holds 2 elements"),
        ("zero2/flat-3-ranks", "zero2/buffers-integers-3-ranks", "it holds 2 elements"),
    ],
)
def test_a_file_of_another_checkpoint_is_named(ours, other, cause, tmp_path):
    here, there = (written(CASES[name], tmp_path / name) / "global_step0" for name in (ours, other))
    foreign = shutil.copyfile(optimizer_file(there, 0, ""), optimizer_file(here, 0, ""))
    assert refusal(here).startswith(f"{foreign}: is from another checkpoint: {cause}")


@pytest.mark.parametrize(
    ("text", "cause"), [("", "is empty"), ("gone", "gone: is missing"), ("../x", "../x")]
)
def test_latest_must_name_a_folder_beside_it(text, cause, tmp_path):
    top = real_copy(3, tmp_path).parent
    (top / "latest").write_text(text)
    assert cause in refusal(top)


def test_latest_may_have_been_edited_on_windows(tmp_path):
    top = real_copy(3, tmp_path).parent
    (top / "latest").write_bytes(b"\xef\xbb\xbfglobal_step0\r\n")
    assert digests(top) == digests(REAL / "zero3")


def test_a_tie_that_deepspeed_invented_does_not_replace_a_stored_parameter(tmp_path):
    case = CASES["zero2/frozen-between-2-ranks"]
    path = written(case, tmp_path) / "global_step0/mp_rank_00_model_states.pt"
    torch.save(torch.load(path) | {"shared_params": {"embed.weight": "a.weight"}}, path)
    assert digests(tmp_path) == described(case)


def test_a_file_that_is_not_deepspeeds_is_named(tmp_path):
    folder = real_copy(3, tmp_path)
    torch.save({"weight": torch.ones(2)}, optimizer_file(folder, 2))
    assert refusal(folder).startswith(f"{optimizer_file(folder, 2)}: is not a file of a ZeRO checkpoint")


def test_no_code_in_the_folder_is_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = real_copy(2, tmp_path)
    torch.save({"module": MakesFolder()}, folder / "mp_rank_00_model_states.pt")
    assert "is not a file of a ZeRO checkpoint" in refusal(folder)
    assert not (tmp_path / "ran").exists()


def test_the_commands_take_a_zero_folder(tmp_path):
    assert json.loads(cli("digest", REAL / "zero3", "--json").stdout)["tensors"] == digests(REAL / "zero3")
    assert cli("diff", REAL / "zero2", REAL / "zero3").returncode == 0
    assert cli("capture", REAL / "zero3", "--out", tmp_path).returncode == 0
    (captured,) = find_cases(tmp_path)
    assert "source_flat" in captured.features
