"""What a run prints and writes, whatever the implementation says and whatever the machine lacks."""

import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from shardcheck.contract.text import inert
from shardcheck.suite.output import write_whole
from tests.helpers import cases_of, outcomes

ACCEPTED = "mine/odd-duplicate-fragment"
KNOWN = f'[[failure]]\ncase = "{ACCEPTED}"\nverdict = "accepted"\nreason = "No \\\\ check.\\nNone."\n'
SHOUTER = """
class Shouter:
    def reshard(self, request):
        print("::error::printed\\n  ::warning::indented\\nrerun: forged")
        raise ValueError("caf\\xe9\\n::error::raised ##[error]old\\nrerun: forged")
"""


def test_a_known_failure_run_alone_is_explained(suite, project):
    (project / "known.toml").write_text(KNOWN)
    alone = "--impl-known-failures=known.toml", f"--impl-select={ACCEPTED}"
    run = suite(*alone, "-rx")
    assert (run.status, "min-pass" in run.output) == (0, False)
    assert "\naccepted: answered input that must be refused (coverage_overlap)" in run.output
    assert run.output.count("No \\ check.\\nNone.") == 2
    assert suite(*alone, "--impl-min-pass=1").status == 1


def test_an_implementations_lines_stay_text_even_on_an_ascii_stdout(suite, project):
    (project / "shouter.py").write_text(SHOUTER)
    run = suite("--impl=shouter.py:Shouter", "--impl-select=*/even", "-s", env={"PYTHONIOENCODING": "ascii"})
    assert "\ncrash: ValueError: caf\\xe9\n  \\x3a:error::raised" in run.output
    assert not re.search(r"^\s*::|##\[", run.output, re.M)
    assert "\nrerun: forged" not in run.output.partition("FAILURES")[2].partition("\nmade to catch: ")[0]


def test_what_it_says_as_it_fails_to_start_stays_text(suite):
    run = suite("--impl=cmd:sh -c 'echo first >&2; echo ::error::second >&2'")
    assert (run.status, "\n  \\x3a:error::second" in run.output) == (4, True)


def test_only_commands_are_escaped():
    assert inert("a::b ## [c]\n ::d ##vso[e]", keep="\n") == "a::b ## [c]\n \\x3a:d \\x23#vso[e]"


@pytest.mark.parametrize("option", ["keep=loop", "keep=loop/in", "report=loop", "report=loop/r.json"])
def test_a_symlink_loop_is_refused(suite, project, option):
    (project / "loop").symlink_to("loop")
    run = suite(f"--impl-{option}")
    assert run.status == 4
    assert re.fullmatch(f"ERROR: .*loop: {os.strerror(errno.ELOOP)}", run.output.strip())


def test_links_that_lead_back_into_a_folder_of_cases_are_followed_once(suite, project):
    for name in ("back", "again"):
        (project / "my cases/mine" / name).symlink_to("..")
    assert len(suite().verdicts) == 4


def test_a_name_that_is_not_utf8_is_rerun_and_reported(suite, project):
    name = os.fsdecode(b"caf\xe9")
    shutil.copytree(project / "my cases", project / name)
    run = suite(f"--impl-cases={name}", f"--impl-keep={name}-kept", "--junitxml=junit.xml")
    assert (run.status, "Traceback" in run.output) == (1, False)
    assert (project / f"{name}-kept" / ACCEPTED / "verdict.txt").exists()
    command = f"{sys.executable} -m {run.results['mine/odd']['rerun']}"
    assert subprocess.run(["bash", "-c", command], cwd=project, capture_output=True).returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named_and_costs_no_verdict(suite, project):
    (project / "kept" / ACCEPTED).mkdir(parents=True)
    (project / "kept" / ACCEPTED / "case.json").symlink_to("/dev/full")
    run = suite("--impl-keep=kept")
    assert (run.status, run.verdicts[ACCEPTED]) == (4, "accepted")
    assert f"ERROR: kept/{ACCEPTED}: cannot be written: No space left on device" in run.output
    run = suite("--impl-report=/dev/full")
    assert (run.status, "ERROR: /dev/full: cannot be written: No space left" in run.output) == (4, True)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "full")

    (tmp_path / "known.toml").write_text("reasons")
    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OSError, match="full"):
        write_whole(tmp_path / "known.toml", b"new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"known.toml": "reasons"}


def test_a_full_scratch_disk_is_not_a_crash(monkeypatch):
    def reshard(request):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cases, implementation = cases_of({"name": "a", "tensors": {"w": [2]}}), SimpleNamespace(reshard=reshard)
    assert outcomes(implementation, cases)["custom/a"].verdict == "crash"
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(OSError, match="No space"):
        outcomes(implementation, cases)
