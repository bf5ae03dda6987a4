import contextlib
import errno
import itertools
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from shardcheck.checkpoints.storage import staging
from tests.checkpoints import samples
from tests.checkpoints.samples import described, model
from tests.helpers import python

INTERRUPTED = Path(__file__).with_name("interrupted.py")


@pytest.fixture
def source(tmp_path):
    return samples.save_dcp(tmp_path / "dcp", model())


@pytest.mark.parametrize(
    "make", [Path.mkdir, lambda path: path.write_text("mine"), lambda path: path.symlink_to("gone")]
)
def test_an_existing_destination_is_refused(run, tmp_path, source, make):
    make(tmp_path / "out")
    before = (tmp_path / "out").lstat()
    run("reshard", source, tmp_path / "out").assert_refused("out", "already exists")
    assert (tmp_path / "out").lstat().st_ctime_ns == before.st_ctime_ns


def test_a_destination_that_appears_meanwhile_is_left_alone(run, tmp_path, source, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "out").mkdir(exist_ok=True))
    run("reshard", source, tmp_path / "out").assert_refused("out", "appeared")
    assert samples.names(tmp_path) == ["dcp", "out"] and not samples.names(tmp_path / "out")


def test_a_destination_inside_the_source_is_refused(run, source):
    run("reshard", source, source / "out").assert_refused("inside the source")


@pytest.mark.parametrize("to", ["shardcheck", "hf", "dcp"])
def test_a_disk_that_fills_up_in_mid_write(run, tmp_path, source, small_steps, monkeypatch, to):
    pwrite, calls = os.pwrite, itertools.count()

    def write_until_full(descriptor, data, position):
        if next(calls) > 40:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(descriptor, data[:8], position)

    monkeypatch.setattr(os, "pwrite", write_until_full)
    run("reshard", source, tmp_path / "out", "--to", to).assert_refused("out", "No space left")
    assert samples.names(tmp_path) == ["dcp"]


def test_the_kernel_refuses_the_manifest_after_the_weights_are_written(run, tmp_path, source):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
    try:
        done = run("reshard", source, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    done.assert_refused("out", "File too large")
    assert samples.names(tmp_path) == ["dcp"]


def test_a_kill_leaves_no_destination_and_the_next_run_clears_up(run, tmp_path, source):
    done = python(INTERRUPTED, "SIGKILL", 0, "reshard", source, tmp_path / "out", "--to", "hf")
    assert done.returncode == -signal.SIGKILL
    (unfinished,) = set(tmp_path.iterdir()) - {source}
    assert unfinished.name.startswith(".")
    run("digest", unfinished).assert_refused("unfinished")
    assert run("reshard", source, tmp_path / "out", "--to", "hf").status == 0
    assert samples.names(tmp_path) == ["dcp", "out"]


def test_a_run_that_is_still_going_is_not_cleared_away(tmp_path):
    mine = staging.hidden_beside(tmp_path / "out")
    staging.begin(mine, tmp_path / "out")
    theirs = mine.rename(str(mine).removesuffix(str(os.getpid())) + str(os.getppid()))
    staging.begin(mine, tmp_path / "out")
    assert theirs.exists()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_request_to_stop_leaves_nothing(tmp_path, source, stop):
    hear = {"preexec_fn": lambda: signal.signal(stop, signal.SIG_DFL)}
    done = python(INTERRUPTED, stop.name, 0, "reshard", source, tmp_path / "new/out", **hear)
    assert (done.returncode, done.stderr) == (128 + stop, "")
    assert samples.names(tmp_path) == ["dcp"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("step", ["rename", "unlink", "rmdir"])
def test_a_request_to_stop_during_the_clearing_up_leaves_nothing(
    run, tmp_path, source, monkeypatch, stop, step
):
    original = getattr(os, step)

    def stop_first(*_, **__):
        monkeypatch.setattr(os, step, original)
        signal.raise_signal(stop)

    def fail(*_):
        monkeypatch.setattr(os, step, stop_first)
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", fail)
    before = signal.signal(stop, signal.default_int_handler)
    try:
        assert run("reshard", source, tmp_path / "new/out").status == 128 + stop
    finally:
        signal.signal(stop, before)
    assert samples.names(tmp_path) == ["dcp"]


def test_under_nohup_a_hangup_stops_nothing(run, tmp_path, source):
    deaf = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    assert python(INTERRUPTED, "SIGHUP", 0, "reshard", source, tmp_path / "out", **deaf).returncode == 0
    assert run("diff", source, tmp_path / "out").status == 0


def test_a_failure_removes_the_parents_that_it_made_and_no_others(run, tmp_path, source):
    (tmp_path / "mine").mkdir()
    run("reshard", source, tmp_path / "mine/a" / ("b" * 300) / "out").assert_refused("cannot be written")
    samples.flip_in(source, model()["embed.weight"][4])
    run("reshard", source, tmp_path / "mine/a/b/out").assert_refused("damaged")
    assert samples.names(tmp_path / "mine") == []


@pytest.mark.parametrize(
    "url", ["s3://bucket/x", "gs://me:secret@bucket/x?key=secret", "simplecache::s3://b/x"]
)
def test_a_url_is_not_taken_for_a_folder(run, tmp_path, source, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for command in (
        ["reshard", source, url],
        ["reshard", source, url, "--dry-run"],
        ["capture", source, "--out", url],
    ):
        done = run(*command)
        done.assert_refused(url.partition("//")[0] + "//", "is a URL")
        assert "secret" not in done.err
    assert samples.names(tmp_path) == ["dcp"]


def test_everything_is_synced_unless_declined(run, tmp_path, source, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    run("reshard", source, tmp_path / "quick", "--no-sync")
    assert not synced
    run("reshard", source, tmp_path / "out", "--layout", samples.write_layout(tmp_path))
    assert synced == {
        path.stat().st_ino for path in (tmp_path, tmp_path / "out", *(tmp_path / "out").iterdir())
    }


@pytest.mark.parametrize(
    ("words", "stages", "lead"),
    [
        ("digest dcp", ["Hashing"], described(model())["embed.weight"]["sha256"]),
        ("diff dcp dcp", ["Comparing"], "equal: "),
        ("reshard dcp out --json", ["Planning", "Writing", "Flushing"], "{"),
        ("capture dcp --out cases", ["Making the case"], "wrote "),
    ],
    ids=["digest", "diff", "reshard", "capture"],
)
def test_progress_goes_to_a_terminal_and_not_into_the_result(source, words, stages, lead):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "shardcheck", *words.split()]
    environment = os.environ | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=environment, cwd=source.parent
    ) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while data := os.read(reader, 4096):
                shown += data
        result = process.stdout.read().decode()
    os.close(reader)
    assert [stage for stage in ["Opening", *stages] if stage.encode() not in shown] == []
    assert result.startswith(lead)


def test_an_interrupted_diff_gives_no_verdict(run, source, monkeypatch):
    monkeypatch.setattr(
        "shardcheck.commands.diff.comparison.measure", lambda *_: signal.default_int_handler(2, None)
    )
    done = run("diff", source, source)
    assert (done.status, done.out) == (130, "")
