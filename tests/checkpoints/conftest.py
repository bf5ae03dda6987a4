import json
import sys
from dataclasses import dataclass

import pytest

from shardcheck.checkpoints.engine import streaming
from shardcheck.cli import main
from shardcheck.contract import schemas
from tests.checkpoints import samples
from tests.helpers import cases_of


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def assert_refused(self, *words):
        assert (self.status, self.out) == (2, "")
        (message,) = [line for line in self.err.splitlines() if "warning:" not in line]
        for word in words:
            assert str(word) in message


@pytest.fixture
def run(capsys, monkeypatch):
    """The command line in this process, which spares each test the import of torch."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["shardcheck", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        return Run(exit.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def compare(run, tmp_path_factory):
    """The diff of two folders of these files. A saved digest of either must get the same verdict."""

    def call(a, b, *options, digests=True):
        root = tmp_path_factory.mktemp("compare")
        paths = [samples.save_files(root / name, files) for name, files in (("a", a), ("b", b))]
        done = run("diff", *paths, "--json", *options)
        assert done.status < 2, done.err
        schemas.validate(done.json, "diff", "the output")
        words = run("diff", *paths, *options)
        assert done.status == words.status == (0 if done.json["equal"] else 1)
        if digests:
            (root / "a.json").write_text(run("digest", paths[0], "--json").out)
            assert run("diff", root / "a.json", paths[1], *options).status == done.status
        return done.json | {"text": words.out}

    return call


@pytest.fixture
def small_steps(monkeypatch):
    """Small tensors then take the paths that large ones do."""
    monkeypatch.setattr(streaming, "STEP_BYTES", 64)


@pytest.fixture
def labelled(tmp_path):
    """A folder of our format with a tie, a role and a component, made by the oracle."""
    recipe = """
        source = { mesh = { tp = 3 }, shard = [{ match = "*", dims = { tp = 0 } }] }
        [tensors]
        embed = [40, 40]
        head = { tied_to = "embed" }
        moment = { shape = [50], role = "optimizer_state", component = "adam", fqn = "m" }
    """
    folder = tmp_path / "labelled"
    folder.mkdir()
    for name, data in cases_of(recipe)[0].inputs.items():
        (folder / name.replace("request", "manifest")).write_bytes(data)
    return folder
