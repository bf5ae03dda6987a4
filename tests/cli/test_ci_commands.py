"""Names and values that a CI log would obey stay text."""

import json
import re

import numpy as np
import pytest

import shardcheck
from shardcheck.tensors import tensorfile
from tests.helpers import cli

NAMES = ["::error::a", "b##[error]b", "c\n  ::warning::c", "##vso[task.complete]", "##teamcity[d]"]
COMMAND = re.compile(r"^\s*::|##\w*\[", re.MULTILINE)


@pytest.fixture
def folder(tmp_path):
    for side, value in (("a", 1), ("##[error]", 2)):
        (tmp_path / side).mkdir()
        tensors = {name: np.full(2, value, "float32") for name in NAMES}
        (tmp_path / side / "model.safetensors").write_bytes(tensorfile.encode(tensors))
        (tmp_path / side / "config.json").write_text(json.dumps({"::error::": f"##[error]{value}"}))
    (tmp_path / "a/##[error].txt").write_text("left behind")
    return tmp_path


@pytest.mark.parametrize(
    "words",
    ["diff a ##[error]", "digest a", "digest ##[error]/absent", "diff a a ##[error]", "reshard a b --to dcp"],
)
def test_commands(folder, words):
    done = cli(*words.split(), cwd=folder)
    assert done.stdout + done.stderr and not COMMAND.search(done.stdout + done.stderr)


def test_json_keeps_its_values(folder):
    printed = cli("digest", "a", "--json", cwd=folder).stdout
    assert not COMMAND.search(printed)
    assert set(json.loads(printed)["tensors"]) == set(NAMES)


def test_check():
    with pytest.raises(AssertionError, match="error") as wrong:
        shardcheck.check(lambda request: {NAMES[1]: np.zeros(2)}, {"tensors": {"w": [2]}})
    with pytest.raises(shardcheck.InputError, match="error") as bad:
        shardcheck.check(print, {"tensors": {NAMES[1]: "no shape"}})
    assert not COMMAND.search(f"{wrong.value}\n{bad.value}")
