"""Checkpoints and digests that release 0.1.0 wrote, and the commands that it documented."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from shardcheck.contract import schemas
from tests.checkpoints import samples
from tests.checkpoints.conftest import run as run

FILES = Path(__file__).with_name("checkpoints")
FORMATS = ["shardcheck", "dcp", "hf"]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "copy"))


def saved(name, schema):
    document = json.loads(Path(name).read_text())
    schemas.validate(document, schema, name)
    return document


@pytest.mark.parametrize("name", FORMATS)
def test_its_checkpoints_have_its_digests(run, name):
    assert run("digest", name, "--json").json.items() >= saved(f"{name}.digest.json", "digest").items()
    for other in ("source", *FORMATS, *(f"{each}.digest.json" for each in FORMATS)):
        assert run("diff", f"{name}.digest.json", other).status == run("diff", other, name).status == 0
    assert run("diff", f"{name}.digest.json", "mapped").status == 1


@pytest.mark.parametrize("name", ["shardcheck", "dcp"])
def test_its_checkpoints_open_whole(run, name):
    assert run("reshard", name, "back", "--to", "dcp", "--json").json["left_behind"] == []
    dcp_to_torch_save("back", "joined.pt")
    state = torch.load("joined.pt")
    assert state["lr"] == 0.25 and torch.equal(state["model"]["w"], torch.arange(15.0).reshape(3, 5))
    assert Path("back/config.json").read_bytes() == Path("source/config.json").read_bytes()


def test_its_digest_of_a_folder_of_several_parts_compares_as_it_did(run):
    samples.flip(Path("hub/2_Dense/model.safetensors"), -1)
    done = run("diff", "hub.digest.json", "hub")
    assert done.status == 0 and "all but the main weights" in done.out
    samples.flip(Path("hub/model_1.safetensors"), -1)
    assert list(run("diff", "hub", "hub.digest.json", "--json").json["different"]) == ["head"]


def test_its_digest_against_a_new_one(run):
    samples.save_files(Path("hf"), {"2_Dense/model.safetensors": {"linear": torch.ones(3)}})
    Path("new.json").write_text(run("digest", "hf", "--json").out)
    assert run("diff", "hf.digest.json", "new.json").status == 0
    assert run("diff", "new.json", "source").status == 1


@pytest.mark.parametrize("to", FORMATS)
def test_its_reshard_commands_give_the_same_summary(run, to):
    shutil.rmtree(to)
    summary = run("reshard", "source", to, "--to", to, "--layout", "layout.toml", "--json", "--no-sync").json
    before = saved(f"{to}.summary.json", "reshard-summary")
    # The size of a DCP record depends on the version of torch.
    assert [file["name"] for file in summary["files"]] == [file["name"] for file in before.pop("files")]
    assert summary.items() >= before.items()
    assert run("diff", f"{to}.digest.json", to).status == 0


def test_its_diff_commands_give_the_same_result(run):
    done = run("diff", "source", "mapped", "--json")
    assert done.status == 1 and done.json.items() >= saved("mapped.diff.json", "diff").items()
    assert (
        run("diff", "source", "mapped", "--statements", "map.txt", "--atol", "0", "--rtol", "0").status == 0
    )
    assert run("diff", "mapped", "source", "--statements", "map.txt", "--reverse").status == 0
