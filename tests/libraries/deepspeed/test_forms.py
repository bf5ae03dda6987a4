"""A real engine, on gloo ranks, is the second witness of `zero2`, `zero3` and `zero-universal`."""

import shutil
from functools import partial

import pytest
import torch
from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

from shardcheck.forms import optimizer as adam
from shardcheck.impls.deepspeed_universal import engine_for, to_universal
from shardcheck.impls.forking import on_ranks
from tests.libraries.deepspeed.saving_trained import loss
from tests.model_helpers import diff_as_model, model_case, outcome_of
from tests.training_helpers import contents, filled_module, staged_source

ADAM = "optimizer=adam"
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def save(side, values, folder):
    """With an optimizer: after as many steps as the case's, and then with the case's values."""
    engine = engine_for(side, filled_module(side.model, values))
    if side.form.extras:
        for module in engine.module.modules():
            module.forward = partial(loss, module)
        for _ in range(int(values(adam.STEP))):
            # Stage 2 links the moments once, when only the first group has any.
            engine.optimizer._hp_optimizer_states_linked = False
            engine.backward(engine())
            engine.step()
        for name, view in (entry for group in adam.parameter_groups(side.model) for entry in group.items()):
            parameter, state = engine.module.get_parameter(name), adam.state_of(side.model, view)
            safe_set_full_fp32_param(parameter, values(state[adam.MASTER]))
            for kind in adam.MOMENTS:
                safe_set_full_optimizer_state(parameter, values(state[kind]), kind)
            if side.form.name == "zero2":
                parameter.data.copy_(values(view))
    engine.save_checkpoint(str(folder))


def saved_by_deepspeed(folder, model, form):
    side, ours, values = staged_source(folder, model, form)
    on_ranks(len(side.holding.ranks), partial(save, side, values, folder / "real"))
    return ours, folder / "real"


def assert_same_files(ours, real, left_out):
    names = sorted(path.relative_to(ours) for path in ours.rglob("*.pt"))
    assert names == sorted(path.relative_to(real) for path in real.rglob("*.pt"))
    for name in names:
        mine, theirs = (torch.load(root / name, weights_only=False) for root in (ours, real))
        if isinstance(theirs, dict):
            theirs = {key: value for key, value in theirs.items() if key not in left_out}
            # This order says where each parameter lies.
            assert [*map(list, mine.get("param_shapes", ()))] == [*map(list, theirs.get("param_shapes", ()))]
            mine = {key: value for key, value in mine.items() if key not in left_out}
        assert contents(mine) == contents(theirs), name


def assert_is_right(real, model, form):
    outcome = outcome_of(
        lambda request: shutil.copytree(real, request.output / "real"), model_case(model, form, form)
    )
    assert outcome.verdict == "pass", outcome.message


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("llama-tied", "world=1"),
        ("deepseek-v3-no-query-rank", "world=2"),
        ("llama-frozen", "world=4"),
        ("gpt-oss", "world=12"),
        ("llama-frozen-tied", f"world=3,{ADAM}"),
        ("qwen3-moe-square", f"world=2,{ADAM}"),
    ],
)
def test_an_engine_saves_our_files_and_they_are_judged_right(stage, model, sizes, tmp_path):
    ours, real = saved_by_deepspeed(tmp_path, model, f"{stage}:{sizes}")
    assert (ours / "latest").read_text() == (real / "latest").read_text()
    assert_same_files(ours, real, left_out={"ds_config"})
    assert_is_right(real, model, f"{stage}:{sizes}")


@pytest.mark.parametrize("model", ["llama-frozen-tied", "deepseek-v3-square"])
def test_ds_to_universal_makes_our_universal_checkpoint_of_an_engines(model, tmp_path):
    _, real = saved_by_deepspeed(tmp_path, model, f"zero2:{ADAM}")
    _, ours, _ = staged_source(tmp_path / "ours", model, f"zero-universal:{ADAM}")
    universal = to_universal(real, tmp_path / "universal")
    # These tell how the source was cut, and no load reads them.
    cuts = {"group_paddings", "param_alignment_paddings", "partition_count"}
    assert_same_files(ours, universal, left_out={"ds_config", *cuts})
    assert_is_right(universal, model, f"zero-universal:{ADAM}")


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_diff_reads_what_ds_to_universal_makes(stage, tmp_path):
    ours, real = saved_by_deepspeed(tmp_path, "llama-frozen-tied", f"{stage}:world=2,{ADAM}")
    result = diff_as_model(to_universal(real, tmp_path / "universal"), ours)
    assert (result["equal"], result["model"]["a"]["form"]) == (True, "zero-universal"), result
