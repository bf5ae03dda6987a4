"""Real gloo ranks on loopback."""

import json
from pathlib import Path

import pytest

from tests.checkpoints import samples
from tests.checkpoints.samples import model, torchrun

HERE = Path(__file__).parent


@pytest.fixture
def source(tmp_path):
    return samples.save_dcp(tmp_path / "dcp", {**model(), "step": 3}, 4)


def test_ranks_share_the_work_and_give_what_one_process_gives(run, tmp_path, source, labelled):
    layout, damaged = samples.write_layout(tmp_path), samples.save_dcp(tmp_path / "damaged", model())
    samples.flip_in(damaged, model()["embed.weight"][6])

    def commands(root):
        return [
            ["digest", source, "--json"],
            ["digest", labelled],
            *(
                ["reshard", source, root / to, "--layout", layout, "--to", to]
                for to in ("shardcheck", "hf", "dcp")
            ),
            ["reshard", labelled, root / "tied"],
            ["digest", damaged],
            ["reshard", damaged, root / "never", "--layout", layout],
            ["reshard", source, root / "dcp"],
        ]

    script = json.dumps(commands(tmp_path / "ranks"), default=str)
    done = torchrun(HERE / "on_ranks.py", tmp_path, script)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    alone = [run(*command) for command in commands(tmp_path / "alone")]
    assert [each.status for each in alone] == [0] * 6 + [2] * 3
    assert [(e["status"], e["out"].replace("/ranks/", "/alone/")) for e in first] == [
        (e.status, e.out) for e in alone
    ]
    assert [(each["status"], each["out"]) for each in second] == [(each.status, "") for each in alone]
    assert "'embed.weight' is damaged" in first[6]["err"]
    assert samples.names(tmp_path / "ranks") == ["dcp", "hf", "shardcheck", "tied"]
    for name in samples.names(tmp_path / "ranks"):
        assert samples.snapshot(tmp_path / "ranks" / name) == samples.snapshot(tmp_path / "alone" / name)
    # A group keeps its threads while it lives, and one at work when Python exits aborts the process.
    assert [each["groups"] for each in first + second] == [0] * 18
    assert first[0]["made"] and second[0]["made"]
    assert first[0]["made"] + second[0]["made"] == sum(tensor.nbytes for tensor in model().values())
    assert first[2]["made"] and second[2]["made"]


def test_a_rank_that_dies_leaves_nothing(tmp_path, source):
    layout = samples.write_layout(tmp_path)
    done = torchrun(
        HERE / "interrupted.py", "SIGKILL", 0, "reshard", source, tmp_path / "out", "--layout", layout
    )
    assert done.returncode and "SIGKILL" in done.stderr
    assert samples.names(tmp_path) == ["dcp", "layout.toml"]


def test_one_process_ignores_the_launcher(run, source, monkeypatch):
    for name, value in {
        "RANK": "1",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "no",
    }.items():
        monkeypatch.setenv(name, value)
    run("digest", source).assert_refused("--one-process")
    assert "digest of 7 tensors" in run("digest", source, "--one-process").out
