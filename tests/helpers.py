"""Running the product as a user does, and making cases on the spot."""

import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

import psutil

from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.runner.clients import InProcess
from shardcheck.runner.running import Runner

CHECKOUT = Path(__file__).parent.parent


@dataclass
class SuiteRun:
    status: int
    output: str
    report: dict

    @property
    def results(self):
        return {result["case"]: result for result in self.report["results"]}

    @property
    def verdicts(self):
        return {case: result["verdict"] for case, result in self.results.items()}


def python(*arguments, cwd=None, env=None, **options):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=inherited | (env or {}), capture_output=True, text=True, **options
    )


def cli(*arguments, **options):
    return python("-m", "shardcheck", *arguments, **options)


def run_suite(*arguments, cwd=None, env=None):
    """`pytest ARGUMENTS` in an empty folder, or in `cwd`."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        done = python("-m", "pytest", f"--impl-report={report}", *arguments, cwd=cwd or scratch, env=env)
        written = json.loads(report.read_text()) if report.exists() else {}
    return SuiteRun(done.returncode, done.stdout + done.stderr, written)


def cases_of(recipe):
    """The cases of a recipe, given as TOML or as a dict. It needs no purpose."""
    document = tomllib.loads(recipe) if isinstance(recipe, str) else recipe
    return make_cases(parse_recipe({"purpose": "A test.", **document}))


def outcomes(implementation, cases, exact_codes=True):
    """Each case's outcome by id, in this process. The cases must include their twins."""
    twins = {case.id: case for case in cases if not case.codes}
    runner = Runner(InProcess(implementation), twins, exact_codes)
    return {case.id: runner.run(case) for case in cases}


def still_running(pids):
    """A process that was killed takes a moment to go, and may go while we look at it."""

    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    left, deadline = [*filter(runs, pids)], time.monotonic() + 10
    while left and time.monotonic() < deadline:
        time.sleep(0.05)
        left = [*filter(runs, left)]
    return left
