"""A real model, from the hub to DCP, to three ranks, and back into transformers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from tests.checkpoints import samples
from tests.helpers import cli, run_suite
from tests.hub_models import hub_model

LAYOUT = {
    "mesh": {"tp": 3},
    "shard": [{"match": "*.c_attn.weight", "dims": {"tp": 1}}, {"match": "*.weight", "dims": {"tp": 0}}],
}


def succeed(*arguments):
    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def original():
    return hub_model("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def saved(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilgpt2") / "dcp"
    done = samples.torchrun(
        Path(__file__).with_name("save_on_ranks.py"), original / "model.safetensors", folder
    )
    assert done.returncode == 0, done.stderr
    shutil.copy(original / "config.json", folder)
    yield folder
    shutil.rmtree(folder.parent)


def test_dcp_has_the_digest_of_the_original_file(original, saved):
    digests = [
        json.loads(succeed("digest", path, "--json"))
        for path in (saved, original, original / "model.safetensors")
    ]
    assert len({each["digest"] for each in digests}) == 1
    assert digests[0]["tensors"] == samples.described(load_file(original / "model.safetensors"))


def test_resharded_and_back_it_gives_identical_logits(original, saved):
    three, back = saved.with_name("three"), saved.with_name("back")
    succeed("reshard", saved, three, "--layout", samples.write_layout(saved.parent, LAYOUT), "--no-sync")
    assert len(list(three.glob("rank-*.safetensors"))) == 3
    succeed("reshard", three, back, "--to", "hf", "--no-sync")
    tokens = torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 50256]])
    with torch.no_grad():
        before, after = (
            AutoModelForCausalLM.from_pretrained(path)(tokens).logits for path in (original, back)
        )
    assert torch.equal(before, after)


def test_one_flipped_bit_is_reported(original, saved):
    name = "transformer.h.3.attn.c_proj.weight"
    row = load_file(original / "model.safetensors")[name][500]
    damaged = shutil.copytree(saved, saved.with_name("damaged"))
    file = samples.flip_in(damaged, row)
    done = cli("digest", damaged)
    assert done.returncode == 2 and str(file) in done.stderr and name in done.stderr

    # safetensors has no checksum, so there it takes a second copy to tell.
    edited = shutil.copytree(original, saved.with_name("edited"))
    samples.flip_in(edited, row)
    done = cli("diff", saved, edited, "--json")
    ((found, difference),) = json.loads(done.stdout)["different"].items()
    assert (done.returncode, found) == (1, name)
    assert (difference["values"]["different"], difference["values"]["first"]["index"]) == (1, [500, 0])


def test_its_captured_case_runs(saved, tmp_path):
    succeed("capture", saved, "--out", tmp_path)
    succeed("verify", tmp_path)
    for implementation in ("reference", "torch-dcp"):
        run = run_suite(f"--impl={implementation}", f"--impl-cases={tmp_path}", "--impl-min-pass=1")
        assert (run.status, run.verdicts) == (0, {"captured/dcp": "pass"}), run.output
