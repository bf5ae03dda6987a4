"""A quantiser, as a converter from `hf` to `hf:quant=...`."""

import shutil

import pytest
import torch

from shardcheck.corpus.discovery import load_corpus
from shardcheck.judge.models import judge_model
from shardcheck.mutants.bugs import model_quantisers
from shardcheck.mutants.catalogue import catalogue
from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.model_helpers import outcome_of, staged_model

BUGS = [bug for bug in catalogue() if bug.implementation.__module__ == model_quantisers.__name__]
UP = "model.layers.0.mlp.up_proj.weight"
CONFIG = {
    "quant_method": "fp8",
    "weight_block_size": [64, 64],
    "modules_to_not_convert": ["lm_head", "self_attn"],
}


def quantise(tensors):
    for name in [name for name in tensors if ".mlp." in name]:
        blocks = tensors[name].float().unflatten(1, (-1, 64)).unflatten(0, (-1, 64))
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        tensors[name] = (blocks / scales).reshape(tensors[name].shape).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = scales[:, 0, :, 0]


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    return staged_model(tmp_path_factory.mktemp("staged"), "llama-blocks", "hf", "hf:quant=fp8-block")


@pytest.mark.parametrize(
    ("change", "config", "cause"),
    [
        (len, {}, None),
        (lambda t: t[f"{UP}_scale_inv"].mul_(1.05), {}, "scale"),
        (lambda t: t.pop(f"{UP}_scale_inv"), {}, "dropped"),
        (lambda t: t.pop("model.norm.weight"), {}, "dropped"),
        (lambda t: t["model.norm.weight"][:1].mul_(1.02), {}, "beyond_rounding"),
        (lambda t: t.update(more=torch.ones(1)), {}, "unasked"),
        (len, {"quantization_config": None}, "config_changed"),
        (len, {"quantization_config": CONFIG | {"weight_block_size": [128, 128]}}, "config_changed"),
        (len, {"quantization_config": CONFIG | {"modules_to_not_convert": ["lm_head"]}}, "config_changed"),
        (len, {"rms_norm_eps": 0.5}, "config_changed"),
    ],
)
def test_only_a_right_answer_passes(change, config, cause, staged, tmp_path):
    case, root = staged
    answer = edit_weights(
        edit_weights(shutil.copytree(root / "checkpoint", tmp_path / "out"), quantise), change
    )
    outcome = judge_model(case, edit_config(answer, **{"quantization_config": CONFIG} | config), {})
    assert (outcome.verdict, outcome.cause or None) == ("wrong" if cause else "pass", cause)


@pytest.fixture(scope="module")
def export():
    def outcome(kind, **declared):
        case = cases[f"quantised/export-{kind.writes.partition('=')[2]}"]
        return outcome_of(kind().convert_model, case, features=["quantise"], **declared)

    cases = load_corpus().cases
    return outcome


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_each_seeded_bug_gets_its_cause(bug, export):
    outcome = export(bug.implementation)
    assert outcome.verdict == "wrong" and outcome.cause in bug.causes, outcome.message


def test_the_mtp_layer_is_copied_and_named_or_else_declared_to_go(export):
    assert export(model_quantisers.Exporter).verdict == "pass"
    outcome = export(model_quantisers.ExportsOnlyWhatItLoaded, drops=["mtp"])
    assert outcome.verdict == "pass" and "the MTP layer" in outcome.not_judged
