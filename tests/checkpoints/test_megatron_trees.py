import argparse
import shutil

import pytest
import torch

from shardcheck.checkpoints.files.iterations import TRACKER
from shardcheck.opening.formats import open_checkpoint
from shardcheck.systems.megatron.reader import args_of
from tests.checkpoints import samples
from tests.checkpoints.samples import described

# The tensor, pipeline, expert and expert tensor sizes, and the folders that they give.
TREES = {
    (2, 1, 1, 2): ["00", "01"],
    (2, 2, 1, 2): ["00_000", "00_001", "01_000", "01_001"],
    (2, 1, 4, 1): ["00_000", "00_002", "01_001", "01_003"],
    (1, 2, 2, 1): ["00_000_000", "00_000_001", "00_001_000", "00_001_001"],
}


def save_tree(root, sizes=(2, 1, 1, 2), step="iter_0000100", iteration=100):
    """Returns its tensors."""
    names = [f"{kind}_model_parallel_size" for kind in ("tensor", "pipeline", "expert")]
    args = dict(zip([*names, "expert_tensor_parallel_size"], sizes, strict=True), params_dtype=torch.bfloat16)
    tensors = {}
    for rank, place in enumerate(TREES[sizes]):
        folder = root / step / f"mp_rank_{place}"
        folder.mkdir(parents=True)
        weight = torch.full((2, 3), float(rank))
        chunks = {f"model{n}": {"w": weight + n, "w._extra_state": None} for n in range(2)}
        state = {"args": argparse.Namespace(**args), "iteration": iteration, **chunks}
        torch.save(state, folder / "model_optim_rng.pt")
        torch.save({0: {(torch.bfloat16, torch.float32): {"exp_avg": -weight}}}, folder / "distrib_optim.pt")
        tensors |= {f"{folder.name}/model{n}.w": weight + n for n in range(2)}
        tensors[f"{folder.name}/distrib_optim.0.(torch.bfloat16, torch.float32).exp_avg"] = -weight
    (root / TRACKER).write_text("release" if step == "release" else f"{iteration}\n")
    return tensors


@pytest.mark.parametrize("sizes", TREES)
def test_each_ranks_tensors_are_read_and_none_may_be_missing(run, tmp_path, sizes):
    tensors = described(save_tree(tmp_path, sizes))
    for path in (tmp_path, tmp_path / "iter_0000100"):
        assert run("digest", path, "--json").json["tensors"] == tensors
    last = f"mp_rank_{TREES[sizes][-1]}"
    shutil.rmtree(tmp_path / "iter_0000100" / last)
    run("digest", tmp_path).assert_refused(f"{last}: is missing")


def test_the_args_are_plain_data_in_our_copy_too(run, tmp_path):
    save_tree(tmp_path / "a", step="release")
    assert run("reshard", tmp_path / "a", tmp_path / "ours").status == 0
    for name in ("a", "ours"):
        args = args_of(open_checkpoint(tmp_path / name).extras)
        assert (args["tensor_model_parallel_size"], args["params_dtype"]) == (2, "torch.bfloat16")


def test_diff_names_the_rank_that_differs(run, tmp_path):
    for name in "ab":
        save_tree(tmp_path / name)
    assert run("diff", tmp_path / "a", tmp_path / "b").status == 0
    path = tmp_path / "b/iter_0000100/mp_rank_01/model_optim_rng.pt"
    state = torch.load(path, weights_only=False)
    state["model1"]["w"][0, 0] = 9
    torch.save(state, path)
    done = run("diff", tmp_path / "a", tmp_path / "b")
    assert (done.status, done.out.count("elements differ")) == (1, 1)
    assert "mp_rank_01/model1.w" in done.out


def test_a_rank_of_another_save_is_refused(run, tmp_path):
    save_tree(tmp_path / "a")
    save_tree(tmp_path / "b", iteration=50)
    step = tmp_path / "a/iter_0000100"
    shutil.copytree(step / "mp_rank_01", step / "mp_rank_02")
    run("digest", step).assert_refused("mp_rank_02: is from another checkpoint")
    shutil.copytree(tmp_path / "b/iter_0000100/mp_rank_01", step / "mp_rank_02", dirs_exist_ok=True)
    run("digest", step).assert_refused("mp_rank_02", "the iteration is 50")


@pytest.mark.parametrize(
    ("text", "cause"), [("7", "iter_0000007: is missing"), ("../x", "iteration's number")]
)
def test_a_tracker_that_leads_nowhere_is_refused(run, tmp_path, text, cause):
    save_tree(tmp_path)
    (tmp_path / TRACKER).write_text(text)
    run("digest", tmp_path).assert_refused(cause)


def test_a_tracker_may_point_to_torch_dist(run, tmp_path):
    samples.save_dcp(tmp_path / "iter_0000005", samples.model())
    (tmp_path / TRACKER).write_bytes(b"\xef\xbb\xbf5\r\n")
    assert run("digest", tmp_path, "--json").json["tensors"] == described(samples.model())
