import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from shardcheck.authoring.freezing import freeze
from shardcheck.authoring.recipes import parse_recipe
from shardcheck.runner.clients import Limits, connect
from shardcheck.runner.running import Runner
from tests.helpers import cases_of, cli, run_suite, still_running

HERE = Path(__file__).parent
BY_NAME = f"--impl={HERE / 'misbehaving.py'}:ByName"
ROWS = {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]}


def corpus_of(folder, names):
    recipes = [
        {"purpose": "A test.", "name": n, "tensors": {n: [4, 3]}, "source": ROWS, "target": ROWS}
        for n in names
    ]
    freeze([parse_recipe(recipe) for recipe in recipes], folder)
    return f"--impl-cases={folder}"


def by_name(run):
    return {case.partition("/")[2]: verdict for case, verdict in run.verdicts.items()}


def survivors(pid_file):
    return still_running(map(int, pid_file.read_text().split()))


def test_each_misbehaviour_gets_its_verdict_and_the_run_goes_on(tmp_path):
    expected = {
        **dict.fromkeys(["behaves", "floods", "prints", "reads_stdin"], "pass"),
        **dict.fromkeys(["exits", "segfaults", "raises", "calls_exit", "returns_a_list"], "crash"),
        **dict.fromkeys(["edits_input", "deletes_input", "omits", "adds"], "wrong"),
        "hangs": "timeout",
    }
    cases = corpus_of(tmp_path / "cases", expected)
    run = run_suite(BY_NAME, cases, "--impl-timeout=5", env={"PID_FILE": str(tmp_path / "pids")})
    assert (run.status, by_name(run)) == (1, expected)
    assert not survivors(tmp_path / "pids")
    for text in ("exited with status 3", "last words", "signal 11", "ValueError: no \\x1b[31mgood"):
        assert text in run.output
    assert "\x1b" not in run.output


def test_a_broken_protocol_is_a_crash_and_never_a_refusal(tmp_path):
    crashes = ["garbage", "array", "bad_status", "no_result", "bad_result", "two_lines", "errors"]
    expected = {**dict.fromkeys(crashes, "crash"), "declines": "unsupported", "refuses": "refused"}
    command = shlex.join([sys.executable, str(HERE / "rude_program.py")])
    run = run_suite(f"--impl=cmd:{command}", corpus_of(tmp_path, expected))
    assert by_name(run) == expected
    assert (run.report["implementation"]["name"], run.report["implementation"]["version"]) == ("rude", "2")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_no_process_or_folder(tmp_path, number):
    scratch, pids = tmp_path / "scratch", tmp_path / "pids"
    scratch.mkdir()
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "pytest",
            BY_NAME,
            corpus_of(tmp_path / "cases", ["hangs"]),
            "--impl-timeout=500",
        ],
        cwd=tmp_path,
        env=inherited | {"TMPDIR": str(scratch), "PID_FILE": str(pids)},
        stdout=subprocess.DEVNULL,
        # A shell's background job starts with SIGINT ignored, and one under nohup with SIGHUP.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (pids.exists() and pids.read_text()):
            time.sleep(0.05)
        process.send_signal(number)
        assert process.wait(60) == pytest.ExitCode.INTERRUPTED
    assert not survivors(pids)
    assert not list(scratch.iterdir())


def test_serve_speaks_the_protocol_and_exits_when_stdin_closes(tmp_path):
    corpus_of(tmp_path, ["prints"])
    (tmp_path / "out").mkdir()
    ask = {"op": "reshard", "input": str(tmp_path / "custom/prints/input"), "output": str(tmp_path / "out")}
    lines = [
        '{"op": "hello", "protocol": 1, "unknown": 2}',
        "nonsense",
        json.dumps(ask),
        json.dumps(ask | {"op": "plan"}),
    ]
    done = cli("serve", BY_NAME.removeprefix("--impl="), input="\n".join(lines) + "\n")
    greeting, *replies = map(json.loads, done.stdout.splitlines())
    assert greeting == {"protocol": 1, "name": "ByName", "version": "", "operations": ["reshard"]}
    assert [reply["status"] for reply in replies] == ["error", "ok", "unsupported"]
    assert done.returncode == 0
    assert "from Python" in done.stderr and "from C" in done.stderr
    assert (tmp_path / "out/result.safetensors").read_bytes() == (
        tmp_path / "custom/prints/expected.safetensors"
    ).read_bytes()


@pytest.mark.parametrize(("elements", "most_left"), [(2, 33), (2**20, 1)])
def test_cases_that_are_over_do_not_pile_up_when_there_is_never_time(tmp_path, elements, most_left):
    case = cases_of({"tensors": {"w": [2]}})[0]
    case = replace(case, inputs={**case.inputs, "filler": bytes(4 * elements)})
    with closing(connect("reference", Limits())) as client:
        runner = Runner(client, {})
        runner.scratch = tmp_path
        for _ in range(most_left + 3):
            # A chore that lasts until the answer has come.
            client.chores.callback(all, iter(client._worker.is_idle, False))
            assert runner.run(case).verdict == "pass"
        assert len([*tmp_path.iterdir()]) == most_left
    assert not [*tmp_path.iterdir()]


def test_an_upcoming_case_is_staged_during_the_one_before_and_removed_if_it_never_comes(tmp_path):
    cases = cases_of({"tensors": {"w": [2]}})[0], cases_of({"tensors": {"w": [3]}})[0]
    with closing(connect("reference", Limits())) as client, closing(runner := Runner(client, {})):
        runner.scratch = tmp_path
        for case, upcoming in (cases, cases[::-1]):
            runner.upcoming = upcoming
            assert runner.run(case).verdict == "pass"
            staged = {path.read_bytes() for path in tmp_path.rglob("request.json")}
            assert staged == {each.inputs["request.json"] for each in cases}
    assert not [*tmp_path.iterdir()]
