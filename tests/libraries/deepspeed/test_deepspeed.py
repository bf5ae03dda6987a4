"""The ZeRO profiles, their writer and their reader, against what a real engine saves on gloo ranks."""

import shutil

import numpy as np
import pytest
import torch
from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict

from shardcheck.authoring.values import padding
from shardcheck.checkpoints.files.values import value_texts
from shardcheck.checkpoints.storage.folders import SourceFolder, locate
from shardcheck.commands.digest import digest
from shardcheck.corpus.staging import staged
from shardcheck.kit.request import Request
from shardcheck.opening.formats import BY_NAME, read_checkpoint
from shardcheck.systems.zero.training_state import read_state
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.digests import describe
from tests.helpers import run_suite
from tests.profiles.training import described, digests, save_on_ranks, valid_cases

CASES = valid_cases("zero2", "zero3")
SENTINELS = [float(padding((), dtype)) for dtype in ("float32", "bfloat16")]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_on_ranks("tests.libraries.deepspeed.saving", CASES, tmp_path_factory.mktemp("zero"))


def contents(value):
    """Comparable, with the order of each dict. A case's padding holds a sentinel, and DeepSpeed's zeros."""
    if isinstance(value, torch.Tensor):
        array = to_numpy(value)
        array[np.isin(array.astype("float64"), SENTINELS)] = 0
        return describe(array)
    if isinstance(value, dict):
        return [(key, contents(item)) for key, item in value.items()]
    return [contents(item) for item in value] if isinstance(value, list) else value


def converted(folder, out):
    convert_zero_checkpoint_to_fp32_state_dict(folder, out, max_shard_size=None)
    return digests(out)


@each_case
def test_a_case_is_written_as_deepspeed_writes_it(case, saved):
    with staged(case) as stage:
        ours = Request(stage.input, case.request, stage.output).write_zero()
        real = saved / case.id
        names = sorted(path.relative_to(ours) for path in ours.glob("*/*"))
        assert names == sorted(path.relative_to(real) for path in real.glob("*/*"))
        assert (ours / "latest").read_text() == (real / "latest").read_text()
        for name in names:
            mine, theirs = (torch.load(root / name, weights_only=False) for root in (ours, real))
            mine, theirs = (state.get("optimizer_state_dict", state) for state in (mine, theirs))
            if "module" in mine:
                # The order of a module's entries says nothing.
                mine["module"], theirs["module"] = (dict(sorted(s["module"].items())) for s in (mine, theirs))
            assert contents(mine) == contents({key: theirs[key] for key in mine}), name


@each_case
def test_a_real_checkpoint_has_the_digests_of_its_zero_to_fp32_output(case, saved, tmp_path):
    assert digests(saved / case.id) == converted(saved / case.id, tmp_path) == described(case, widen=True)


def moment_converted(folder, key, out):
    """What zero_to_fp32 makes of a moment that is put in the weights' place."""
    for path in shutil.copytree(folder, out).glob("global_step2/*optim_states.pt"):
        saved = torch.load(path, weights_only=False)
        zero = saved["optimizer_state_dict"]
        states = (zero.get("base_optimizer_state") or zero["optimizer_state_dict"])["state"]
        weights = "fp32_flat_groups" if "fp32_flat_groups" in zero else "single_partition_of_fp32_groups"
        zero[weights] = [states[index][key] for index in sorted(states)]
        torch.save(saved, path)
    return converted(out, out / "moment")


def test_trained_checkpoints_with_other_settings_are_read(tmp_path):
    cases = [case for case in CASES if case.id.endswith(("groups-2-ranks", "frozen-between-2-ranks"))]
    save_on_ranks("tests.libraries.deepspeed.saving_trained", cases, tmp_path)
    for case in cases:
        last = tmp_path / case.id
        assert digests(last) == converted(last, last / "fp32") != described(case, widen=True)
        state = read_checkpoint(SourceFolder(locate(last)), BY_NAME["deepspeed"]._replace(read=read_state))
        moments = digest(state)["tensors"]
        trained = [
            name
            for buffer in case.request["source_layout"]["flat_buffers"]
            if not buffer["name"].startswith("frozen.")
            for name in buffer["tensors"]
        ]
        assert len(moments) == 2 * len(trained)
        for key in ("exp_avg", "exp_avg_sq"):
            joined = moment_converted(last, key, tmp_path / "moments" / case.id / key)
            assert [moments[f"{key}.{name}"] for name in trained] == [joined[name] for name in trained]
        texts = value_texts(state.extras)
        assert (texts["trainer.global_steps"], "param_groups.0.lr" in texts) == ("2", True)
        stale = next(last.glob("global_step1/*rank_1_*optim_states.pt"))
        stale.replace(last / "global_step2" / stale.name)
        with pytest.raises(
            Exception, match=f"{stale.name}: is from another checkpoint: the optimizer's step"
        ):
            digests(last)


@pytest.mark.parametrize("profile", ["zero2", "zero3"])
def test_zero_to_fp32_passes_every_valid_case(profile):
    run = run_suite("--impl=deepspeed", f"--impl-profile={profile}", "--impl-grade=values", "--impl-fuzz=20")
    assert run.status == 0, run.output
    assert {run.verdicts[case.id] for case in CASES if case.profile == profile} == {"pass"}


def test_the_whole_corpus_has_no_unknown_failure():
    run = run_suite("--impl=deepspeed", "--impl-min-pass=58")
    assert run.status == 0, run.output
