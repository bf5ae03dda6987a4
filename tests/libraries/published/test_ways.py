"""`diff` on SmolLM2-135M-Instruct, as the real tools quantise it.

It has two of its layers, unless SHARDCHECK_WHOLE_MODEL is set. That takes about half an hour.
"""

import os
import shutil

import pytest

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.as_model import diff_models
from tests.hub_models import hub_model, smollm2
from tests.libraries.published.faults import damage
from tests.libraries.published.ways import WAYS, cut_down

SIZE = (30, 49152) if os.environ.get("SHARDCHECK_WHOLE_MODEL") else (2, 2048)
MODULE = "model.layers.1.mlp.down_proj"
CAUSES = {
    0.95: {"scale"},
    1.05: {"scale"},
    "zeros": {"zero_points"},
    "groups": {"scales_misplaced", "reordered"},
}
COARSE = (
    "gptq-2",
    "gptq-3",
    "ct-W2",
    "ct-W3",
    "mlx-3",
    *(f"gguf-{kind}" for kind in ("Q2", "Q3", "IQ1", "IQ2", "IQ3", "TQ")),
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return cut_down(smollm2(), tmp_path_factory.mktemp("models") / "original", *SIZE)


def diff(a, b, **options):
    result = diff_models([a, b], Workers(), Selection(), hashes=False, **options)
    return result, {name: each.get("fault") for name, each in result["by_values"].items() if each["beyond"]}


@pytest.mark.parametrize("way", WAYS)
def test_it_is_accepted_and_each_fault_is_named(way, original, tmp_path):
    WAYS[way](original, right := tmp_path / "right")
    result, wrong = diff(original, right)
    assert (wrong, result["equal"]) == ({}, True)
    assert any("too coarse" in each for each in result["unchecked"]) == way.startswith(COARSE)
    for fault, causes in () if way.startswith(COARSE) else CAUSES.items():
        if damage(copy := shutil.copytree(right, tmp_path / "damaged"), MODULE, fault):
            result, wrong = diff(original, copy)
            assert not result["equal"] and wrong.get(f"{MODULE}.weight") in causes, fault
        shutil.rmtree(copy)
    shutil.rmtree(right)


@pytest.mark.parametrize("way", ["gguf-Q4_0", "gptq", "bnb-nf4"])
def test_the_base_is_told_from_its_instruct_model(way, original, tmp_path):
    base = cut_down(hub_model("HuggingFaceTB/SmolLM2-135M"), tmp_path / "base", *SIZE)
    for source, expected in ((original, set()), (base, {"not_merged"})):
        WAYS[way](source, out := tmp_path / f"of-{source.name}")
        assert {*diff(original, out, base=str(base))[1].values()} == expected
