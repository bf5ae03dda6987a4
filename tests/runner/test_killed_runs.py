"""Nothing that a run started outlives it, even if the run gets no chance to clean up."""

import os
import shlex
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers import still_running

HANG = """
import subprocess, sys, time

def hang(request=None):
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    open("hanging", "w").close()
    time.sleep(600)

class Hanger:
    reads = writes = "hf"
    convert_model = staticmethod(hang)

if __name__ == "__main__":
    hang()
"""
ASK = """
from shardcheck.runner.clients import Limits, connect
from shardcheck.runner.running import Runner
from tests.model_helpers import model_case
Runner(connect({!r}, Limits(600)), {{}}).run(model_case("llama"))
"""
ON_RANKS = """
import shardcheck, hang
shardcheck.check(hang.hang, {"tensors": {"w": [2]}}, distributed=True)
"""
COMMAND = f"{shlex.quote(sys.executable)} hang.py"
RUNS = {
    "fork": ASK.format(f"run:{COMMAND} {{input}}"),
    "command": ASK.format(f"run:env -i sh -c {shlex.quote(COMMAND)}"),
    "program": ASK.format(f"cmd:{COMMAND}"),
    "worker": ASK.format("hang.py:Hanger"),
    "ranks": ON_RANKS,
}


@pytest.mark.parametrize("kind", RUNS)
def test_sigkill_leaves_no_process(tmp_path, request, kind):
    (tmp_path / "hang.py").write_text(HANG)
    environment = os.environ | {"PYTHONPATH": str(request.config.rootpath), "TMPDIR": str(tmp_path)}
    # Short, since multiprocessing puts a socket there.
    environment |= {"TMPDIR": os.environ.get("TMPDIR", "/tmp")} if kind == "ranks" else {}
    with subprocess.Popen([sys.executable, "-c", RUNS[kind]], cwd=tmp_path, env=environment) as run:
        while not (tmp_path / "hanging").exists():
            assert run.poll() is None
            time.sleep(0.05)
        family = psutil.Process(run.pid).children(recursive=True)
        assert "sleep" in [process.name() for process in family]
        run.kill()
    left = still_running([process.pid for process in family])
    for process in family:
        if process.pid in left:
            process.kill()
    assert not left


def test_sigkill_of_pytest_leaves_no_folder(tmp_path):
    (tmp_path / "hang.py").write_text(HANG)
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "pytest", "--impl=hang.py:Hanger", "--impl-model=llama"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}) as run:
        while not (tmp_path / "hanging").exists():
            assert run.poll() is None
            time.sleep(0.05)
        assert [*scratch.rglob("request.json")]
        run.kill()
    deadline = time.monotonic() + 60
    while (left := [*scratch.glob("shardcheck-*")]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left
