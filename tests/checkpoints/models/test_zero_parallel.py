"""A ZeRO save beneath tensor or expert parallelism is its model only with every rank's partitions."""

import pytest

from shardcheck.contract.errors import Refusal
from shardcheck.fixtures import pickled
from shardcheck.opening.formats import open_checkpoint
from shardcheck.systems.zero import fixture_states
from tests.model_helpers import diff_as_model

FOLDED = "parallel:world=4,tp=2,ep=2"


def edit(folder, pattern, change):
    for file in folder.glob(f"*/{pattern}"):
        state = pickled.load(file)
        change(state)
        file.write_bytes(fixture_states.encoded(state))


def masters(state):
    own = state["optimizer_state_dict"]
    own.pop("loss_scaler")
    own["param_slice_mappings"] = [[*group] for group in own.get("param_slice_mappings", ())]
    return own.get("fp32_flat_groups") or own["single_partition_of_fp32_groups"]


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_the_export_is_the_model(stage, original, run, tmp_path):
    source = original("qwen3-moe-many-experts", f"{stage}-parallel:world=12,tp=2,ep=3")
    assert run("reshard", source, tmp_path / "out", "--to", "hf", "--as-model").status == 0
    assert diff_as_model(tmp_path / "out", original("qwen3-moe-many-experts", "hf"))["equal"]


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
@pytest.mark.parametrize(("group", "part"), [(0, "proj"), (2, "experts")])
def test_a_value_on_the_last_rank_is_a_difference(stage, group, part, original, saved):
    source = saved("qwen3-moe", f"{stage}-{FOLDED}")
    place = -1 if group else -300 if stage == "zero2" else 700
    edit(source, "zero_pp_rank_1_mp_rank_01_optim*", lambda state: masters(state)[group][place].add_(1))
    result = diff_as_model(source, original("qwen3-moe", "hf"))
    (name,) = result["different"]
    assert part in name or "lm_head" in name


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_copies_that_tensor_parallel_ranks_disagree_on_are_not_equal(stage, original, saved):
    # The ranks have 27 and 26 rows of the embedding, so stage 2 cuts their copies at different places.
    source = saved("llama-tied", f"{stage}-parallel:world=6,tp=2")
    edit(source, "*zero_pp_rank_1_mp_rank_01_optim*", lambda state: masters(state)[1][0].add_(1))
    with pytest.raises(Refusal) as refusal:
        diff_as_model(source, original("llama-tied", "hf"))
    assert refusal.value.code == "replica_mismatch"


@pytest.mark.parametrize(
    ("form", "lost"),
    [
        ("zero2-parallel:tp=2,ep=2", "*mp_rank_01*"),
        ("zero3-parallel:tp=2,ep=2", "*mp_rank_01*"),
        ("zero2-parallel:world=4,ep=2", "zero_pp_rank_3_*"),
        ("zero2-parallel:ep=2", "layer_1_expert_3_*"),
    ],
)
def test_a_save_without_some_ranks_files_is_refused(form, lost, saved):
    source = saved("qwen3-moe", form)
    for file in source.glob(f"*/{lost}"):
        file.unlink()
    with pytest.raises(Refusal) as refusal:
        open_checkpoint(source)
    assert refusal.value.code == "missing_file"


def first_piece(state):
    return next(iter(state["universal_checkpoint_info"]["affine_map"]["params"].values()))["ranks"][0][
        "pieces"
    ][0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda state: state.pop("universal_checkpoint_info"), "has no map"),
        (lambda state: state["universal_checkpoint_info"]["affine_map"].update(version=2), "has no map"),
        (
            lambda state: state["universal_checkpoint_info"]["affine_map"]["params"].popitem(),
            "does not say how",
        ),
        (lambda state: first_piece(state).update(scale=0.5), "scaled or interleaved"),
        (lambda state: first_piece(state).update(dest=[0, [1, 52]]), "scaled or interleaved"),
        (lambda state: state["checkpoint_parallel_dimensions"].update(pp_degree=2), "pipeline stage"),
        (lambda state: state.update(global_steps=9), "the step is"),
    ],
)
def test_what_cannot_be_joined_for_certain_is_refused(change, said, saved):
    source = saved("llama", "zero2-parallel:tp=2")
    edit(source, "mp_rank_00_*", change)
    with pytest.raises(Refusal, match=said):
        open_checkpoint(source)
