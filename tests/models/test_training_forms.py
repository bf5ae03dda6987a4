"""The files of the trainers' forms, as answers. tests/libraries has their libraries' word on them."""

import shutil

import pytest
import torch

from shardcheck.contract.errors import InputError
from shardcheck.fixtures import pickled
from shardcheck.reference.models.converting import convert_model
from shardcheck.systems.zero import fixture_states as zero_states
from tests.model_helpers import model_case, outcome_of

ADAM = "optimizer=adam"


def copying(change=lambda folder: None):
    def copy(request):
        shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True)
        change(request.output)

    return copy


@pytest.mark.parametrize("model", ["llama-frozen-tied", "deepseek-v3-mtp"])
@pytest.mark.parametrize(
    "form",
    [
        *("verl-fsdp:world=4,replicas=2", "zero2:world=3", "zero3:world=12", "zero-universal"),
        *(f"zero2:world=12,{ADAM}", f"zero3:world=3,{ADAM}", f"zero-universal:{ADAM}"),
    ],
)
def test_a_copy_of_the_files_is_a_right_answer(model, form):
    outcome = outcome_of(copying(), model_case(model, form, form))
    assert outcome.verdict == "pass", outcome.message


def swapping(first, second):
    def swap(folder):
        (a,), (b,) = folder.rglob(first), folder.rglob(second)
        data = a.read_bytes()
        a.write_bytes(b.read_bytes())
        b.write_bytes(data)

    return swap


def editing(pattern, change):
    def edit(folder):
        (file,) = folder.rglob(pattern)
        state = torch.load(file, weights_only=False) if "world_size" in file.name else pickled.load(file)
        change(state)
        file.write_bytes(zero_states.encoded(state))

    return edit


NORM = "model.norm.weight"


@pytest.mark.parametrize(
    ("form", "change", "said"),
    [
        ("verl-fsdp:world=2", swapping("*rank_0.pt", "*rank_1.pt"), "swapped with another rank's"),
        (
            "verl-fsdp:world=2",
            lambda folder: next(folder.glob("*rank_1.pt")).unlink(),
            "rank_1.pt: is missing",
        ),
        (
            "verl-fsdp:world=2",
            editing("*rank_1.pt", lambda s: s.update({NORM: s[NORM].to_local()})),
            "no DTensor",
        ),
        ("zero3:world=2", swapping("*rank_0_*optim*", "*rank_1_*optim*"), "shards in the wrong order"),
        ("zero3:world=2", lambda folder: (folder / "latest").unlink(), "has no file latest"),
        ("zero2:world=2", editing("mp_*", lambda s: s["module"][NORM].zero_()), "one value in the module"),
        ("zero2:world=2", editing("mp_*", lambda s: s.pop("param_shapes")), "KeyError: 'param_shapes'"),
        ("zero2", lambda folder: next(folder.rglob("mp_*")).write_text("no"), "cannot be read"),
        (
            f"zero-universal:{ADAM}",
            lambda f: next(f.rglob(f"{NORM}/exp_avg.pt")).unlink(),
            "exp_avg is missing",
        ),
    ],
)
def test_files_that_the_library_would_load_wrongly_or_not_at_all_are_wrong(form, change, said):
    outcome = outcome_of(copying(change), model_case("llama", form, form))
    assert outcome.verdict == "wrong" and said in outcome.message, outcome.message


@pytest.mark.parametrize("form", ["zero2", "zero3"])
def test_a_folder_for_more_ranks_is_wrong(form):
    outcome = outcome_of(copying(), model_case("llama", f"{form}:world=3", f"{form}:world=2"))
    assert "is cut for 3 ranks, not 2" in outcome.message


def test_moments_from_another_step_must_be_refused_and_their_files_show_it():
    form, stale = f"zero3:world=2,{ADAM}", {"kind": "stale_ranks", "ranks": [1], "purpose": "A test."}
    case = model_case("llama", form, form, defect=[stale])
    assert outcome_of(convert_model, case).verdict == "pass"
    steps = []

    def look(folder):
        for file in sorted(folder.rglob("*optim_states.pt")):
            steps.append(
                pickled.load(file)["optimizer_state_dict"]["optimizer_state_dict"]["state"][0]["step"]
            )

    assert outcome_of(copying(look), case).verdict == "accepted"
    assert steps == [7, 6]
    with pytest.raises(InputError, match="each save an optimizer's step"):
        model_case("llama", f"dcp:world=2,{ADAM}", f"dcp:{ADAM}", defect=[stale])


def test_a_cast_of_weights_that_have_masters_is_not_judged():
    case = model_case("llama-tied", f"zero3:{ADAM}")
    assert outcome_of(convert_model, case, output_dtype="float32").verdict == "unsupported"
    assert outcome_of(convert_model, case, output_dtype="bfloat16").verdict == "pass"
