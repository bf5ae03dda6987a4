"""SmolLM2-135M, as real megatron-core saves it, against its original."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.helpers import CHECKOUT, cli, python
from tests.hub_models import smollm2
from tests.libraries.megatron.real_models import TOKENS


@pytest.fixture(scope="module")
def original():
    return smollm2()


@pytest.fixture(scope="module")
def saved(original, tmp_path_factory):
    out = tmp_path_factory.mktemp("smollm")
    done = python(
        "-m",
        "tests.libraries.megatron.smollm_ranks",
        original,
        out,
        cwd=CHECKOUT,
        env={"TORCHDYNAMO_DISABLE": "1"},
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    yield out
    shutil.rmtree(out)


@torch.no_grad()
def logits_of(folder):
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    return model.float()(TOKENS).logits


def test_megatron_held_the_model(original, saved):
    expected, actual = logits_of(original), torch.load(saved / "logits.pt")
    torch.testing.assert_close(actual[..., : expected.shape[-1]], expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["dist", "ranks"])
def test_it_is_equal_to_its_original_and_its_export_gives_identical_logits(name, original, saved):
    done = cli("diff", saved / name, original, "--as-model", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert (result["identical"], result["model"]["a"]["unknown"]) == (272, [])
    assert any("padding" in what for what in result["model"]["a"]["left_aside"])
    done = cli(
        "reshard", saved / name, out := saved / f"{name}-hf", "--to", "hf", "--as-model", "--config", original
    )
    assert done.returncode == 0, done.stderr
    assert torch.equal(logits_of(out), logits_of(original))
    assert AutoTokenizer.from_pretrained(out)("A test") == AutoTokenizer.from_pretrained(original)("A test")
