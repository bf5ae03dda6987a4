"""`diff --engine`, with transformers itself as the engine."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.cli.model_text import model_diff_lines
from shardcheck.commands.diff import logits as comparing
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.impls.engines.transformers import logits
from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.helpers import cli
from tests.model_helpers import staged_model


@pytest.fixture
def sides(tmp_path):
    a = staged_model(tmp_path, "llama")[1] / "checkpoint"
    random = torch.Generator().manual_seed(0)
    edit_weights(a, lambda t: [each.normal_(each.ndim == 1, 0.2, generator=random) for each in t.values()])
    return a, shutil.copytree(a, tmp_path / "b")


def compared(sides, engine=logits):
    return comparing.compare_logits(sides, lambda *given: np.asarray(engine(*given)), Workers())


def test_a_wrong_setting_or_weight_shows(sides):
    assert compared(sides)["found"] == {"divergence": 0, "error": 0, "agreement": 1}
    assert not compared(sides, lambda *given: logits(*given) * torch.nan)["agree"]
    edit_config(sides[1], rope_theta=20.0)
    assert not compared(sides)["agree"]
    shutil.copy(sides[0] / "config.json", sides[1])
    edit_weights(sides[1], lambda tensors: tensors["model.layers.0.mlp.up_proj.weight"].neg_())
    assert not compared(sides)["agree"]


def test_too_little_memory_is_said_beforehand(sides, monkeypatch):
    monkeypatch.setattr(comparing.psutil, "virtual_memory", lambda: type("Memory", (), {"available": 10}))
    with pytest.raises(InputError, match="memory"):
        compared(sides, engine=None)


def test_the_command(sides, tmp_path):
    done = cli("diff", *sides, "--engine", "transformers", "--json", timeout=300)
    schemas.validate(result := json.loads(done.stdout), "diff", "the output")
    assert (done.returncode, result["logits"]["agree"], len(result["unchecked"])) == (0, True, 1)
    assert [*model_diff_lines(result)][-1].startswith("equal: the logits agree; not compared: the weights")
    Path(engine := tmp_path / "engine.py").write_text("import os\nlogits = lambda *_: os._exit(3)\n")
    done = cli("diff", *sides, "--engine", f"{engine}:logits", timeout=300)
    assert done.returncode == 2 and "crashed" in done.stderr
