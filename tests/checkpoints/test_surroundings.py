"""Odd pipes, terminals, links and file names."""

import os
import subprocess
import sys

import pytest
import torch

from tests.checkpoints import samples
from tests.checkpoints.samples import save_files
from tests.helpers import cli

W = {"w": torch.ones(2)}
MODEL = {"model.safetensors": W}
NOT_UTF8 = os.fsdecode(b"caf\xe9")


def diff_into(stdout, *paths, buffered=True):
    command = [sys.executable, "-m", "shardcheck", "diff", *paths]
    environment = os.environ | {"PYTHONUNBUFFERED": "" if buffered else "1"}
    done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("other", "status", "buffered"), [(W, 0, True), (W, 0, False), ({"v": W["w"]}, 1, True)]
)
def test_a_closed_pipe_changes_no_verdict(tmp_path, other, status, buffered):
    paths = samples.save_single(tmp_path / "a", W), samples.save_single(tmp_path / "b", other)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        assert diff_into(closed, *paths, buffered=buffered) == (status, "")


def test_a_result_that_cannot_be_written_is_no_verdict(tmp_path):
    path = samples.save_single(tmp_path / "a", W)
    with path.open("rb") as read_only:
        status, message = diff_into(read_only, path, path)
    assert status == 2 and "the result cannot be written" in message and "Traceback" not in message


def test_an_ascii_stdout(tmp_path):
    done = cli(
        "digest", samples.save_single(tmp_path / "a", {"é重": W["w"]}), env={"PYTHONIOENCODING": "ascii"}
    )
    assert (done.returncode, done.stderr) == (0, "") and r"\xe9\u91cd" in done.stdout


def test_a_loop_of_links(run, tmp_path):
    loop, source = tmp_path / "loop", save_files(tmp_path / "a", MODEL)
    loop.symlink_to("loop")
    for command in (
        ["digest", loop],
        ["diff", source, loop],
        ["reshard", loop, tmp_path / "b"],
        ["reshard", source, loop / "b"],
    ):
        run(*command).assert_refused(loop, "symbolic links")
    for name, target in (("self", "self"), ("here", "."), ("up", "..")):
        (source / name).symlink_to(target)
    done = run("diff", source, source)
    assert (
        done.status == 0 and "A: up, a link to a folder that holds it" in done.out and "A: self" in done.out
    )
    assert run("reshard", source, tmp_path / "b").status == 0
    (source / "ema.pt").symlink_to("ema.pt")
    run("diff", source, source).assert_refused("ema.pt", "symbolic links")


@pytest.mark.parametrize("to", ["shardcheck", "hf", "dcp"])
def test_names_that_are_not_utf8(run, tmp_path, to):
    source = save_files(tmp_path / "plain", MODEL | {"ema.pt": W, "notes": b"x"}).rename(tmp_path / NOT_UTF8)
    for name in samples.names(source):
        (source / name).rename(source / (NOT_UTF8 + name))
    assert list(run("digest", source, "--json").json["tensors"]) == [r"caf\xe9ema/w", "w"]
    done = run("reshard", source, tmp_path / f"{NOT_UTF8}2", "--to", to)
    assert (
        done.status == 0 and r"left behind: the file 'caf\xe9notes'" in done.out and r"caf\xe92 (" in done.out
    )
    done = run("diff", source, tmp_path / f"{NOT_UTF8}2")
    assert done.status == 1 and r"(caf\xe9ema.pt) is only in A" in done.out
    run("digest", source / NOT_UTF8).assert_refused(r"caf\xe9/caf\xe9: no such")
