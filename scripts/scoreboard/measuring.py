"""Running the suite and the findings in tox's environments. What came of each is kept in build/scoreboard."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from scripts.scoreboard.catalogue import (
    BROKEN,
    CHECKOUT,
    CONFIRMED,
    FIXED,
    OTHER_VERSION,
    ROWS,
    SCRIPTS,
    environment_of,
    versions_named,
)

BUILD = CHECKOUT / "build" / "scoreboard"
_TOX = (sys.executable, "-m", "tox")
_LIST_PACKAGES = (
    "import importlib.metadata as m, json; "
    "print(json.dumps({d.name: m.version(d.name) for d in m.distributions()}))"
)


def reports_of(name: str) -> list[Path]:
    return [BUILD / f"{name}.{part}.json" for part in range(len(ROWS[name].parts))]


def outcome_file(script: Path) -> Path:
    return BUILD / f"{script.stem}.outcome"


def outcomes() -> dict[str, str]:
    return {s.stem: outcome_file(s).read_text() for s in SCRIPTS if outcome_file(s).exists()}


@dataclass(frozen=True)
class Work:
    """What is left to do in one environment."""

    environment: str
    # A row's name, and which of its parts.
    parts: list[tuple[str, int]]
    scripts: list[Path]


def forget(names: Collection[str]) -> None:
    """Each is of a row, a script or an environment."""
    for name, row in ROWS.items():
        for report in reports_of(name) if {name, row.environment} & {*names} else ():
            report.unlink(missing_ok=True)
    for script in SCRIPTS:
        if {script.stem, environment_of(script)} & {*names}:
            outcome_file(script).unlink(missing_ok=True)


def missing(names: Collection[str]) -> Iterator[Work]:
    """Of those names, or of everything if there are none."""

    def is_wanted(*own: str) -> bool:
        return not names or any(name in names for name in own)

    done = outcomes()
    for environment in dict.fromkeys(row.environment for row in ROWS.values()):
        parts = [
            (name, part)
            for name, row in ROWS.items()
            if row.environment == environment and is_wanted(name, environment)
            for part, report in enumerate(reports_of(name))
            if not report.exists()
        ]
        scripts = [
            script
            for script in SCRIPTS
            if environment_of(script) == environment and is_wanted(script.stem, environment)
            if done.get(script.stem) not in (CONFIRMED, FIXED)
        ]
        if parts or scripts:
            yield Work(environment, parts, scripts)


def measure(work: Work, python: Path | None) -> None:
    """With that Python, or else in tox's environment."""
    BUILD.mkdir(parents=True, exist_ok=True)
    with _environment(work.environment, python) as command:
        for name, part in work.parts:
            _run_suite(command, name, part)
        if work.scripts:
            listed = _run(command, "packages", "-c", _LIST_PACKAGES).stdout.splitlines()[-1]
            installed = {canonicalize_name(name): version for name, version in json.loads(listed).items()}
        for script in work.scripts:
            outcome_file(script).write_text(outcome := run_script(command, script, installed))
            print(f"{script.stem}: {outcome}", flush=True)


@contextmanager
def _environment(name: str, python: Path | None) -> Iterator[list[str]]:
    """The command of its Python. Each takes over a gigabyte, so one that is made here is deleted."""
    if python:
        yield [str(python)]
        return
    folder, pins = CHECKOUT / ".tox" / name, BUILD / f"{name}.constraints.txt"
    named = {pair for s in SCRIPTS if environment_of(s) == name for pair in versions_named(s).items()}
    pins.write_text("".join(f"{package}=={version}\n" for package, version in sorted(named)))
    was_there = folder.exists()
    # Compiling every module takes most of an installation's time.
    settings = os.environ | {"PIP_CONSTRAINT": pins.as_uri(), "PIP_COMPILE": "0"}
    subprocess.run([*_TOX, "run", "--notest", "-e", name], cwd=CHECKOUT, env=settings, check=True)
    yield [*_TOX, "exec", "-qq", "--skip-env-install", "-e", name, "--", "python"]
    if not was_there:
        shutil.rmtree(folder)


def _run(command: list[str], log: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([*command, *arguments], cwd=CHECKOUT, capture_output=True, text=True, check=False)
    (BUILD / f"{log}.log").write_text(done.stdout + done.stderr, encoding="utf-8")
    return done


def _run_suite(command: list[str], name: str, part: int) -> None:
    row, report, start = ROWS[name], reports_of(name)[part], time.monotonic()
    # A run that is interrupted writes a report too.
    unfinished = report.with_suffix(".unfinished.json")
    options = [f"--impl={name}", f"--impl-report={unfinished}", *row.parts[part]]
    # Ranks on a busy machine can be slow, and a timeout would count against the library.
    options += ["--impl-timeout=900", *["--impl-exact-codes"] * (name == "reference")]
    unfinished.unlink(missing_ok=True)
    done = _run(command, report.stem, "-m", "pytest", "-q", *options)
    if done.returncode in (0, 1) and unfinished.exists():
        unfinished.replace(report)
    said = "measured" if report.exists() else f"did not run: see {report.with_suffix('.log')}"
    print(f"{report.stem}: {said} ({time.monotonic() - start:.0f} s)", flush=True)


def run_script(command: list[str], script: Path, installed: dict[str, str]) -> str:
    # A local version, as in 2.13.0+cpu, is a build of the same release.
    if any(installed.get(name, "").partition("+")[0] != v for name, v in versions_named(script).items()):
        return OTHER_VERSION
    done = _run(command, script.stem, str(script))
    return conclusion(done.returncode, done.stdout)


def conclusion(status: int, output: str) -> str:
    """Python also exits 1 on an uncaught error, so a script must have got as far as showing both sides."""
    compared = "expected" in output.lower() and "actual" in output.lower()
    return {0: FIXED, 1: CONFIRMED}.get(status, BROKEN) if compared else BROKEN
