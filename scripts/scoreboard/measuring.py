"""Running the suite and the findings in tox's environments, and publishing what came of them."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from scripts.scoreboard import document
from scripts.scoreboard.catalogue import AS_LISTED, BROKEN, CHECKOUT, CONFIRMED, FIXED, ROWS, SURPRISING

from shardcheck.corpus.discovery import load_corpus
from shardcheck.report import page
from shardcheck.report.runs import load_runs

BUILD = CHECKOUT / "build" / "scoreboard"
PUBLISHED = CHECKOUT / "docs" / "scoreboard.md"


def measure_all(names: Sequence[str], with_findings: bool) -> None:
    BUILD.mkdir(parents=True, exist_ok=True)
    environments = ",".join(dict.fromkeys(ROWS[name].environment for name in names))
    subprocess.run(
        [sys.executable, "-m", "tox", "run", "--notest", "-e", environments], cwd=CHECKOUT, check=True
    )
    for name in names:
        record(name, measure(name))
    first_rows = {ROWS[name].library: ROWS[name] for name in reversed(names)}
    for row in first_rows.values() if with_findings else ():
        for script in row.scripts:
            done = run_in(row.environment, script.stem, str(script))
            record(script.stem, conclusion(done.returncode, done.stdout))


def run_in(environment: str, log: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "tox", "exec", "-qq", "-e", environment, "--", "python", *arguments]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    (BUILD / f"{log}.log").write_text(done.stdout + done.stderr, encoding="utf-8")
    return done


def measure(name: str) -> str:
    """Whether it got exactly its known failures, and enough passes."""
    row, report = ROWS[name], BUILD / f"{name}.json"
    report.unlink(missing_ok=True)
    options = [f"--impl={name}", f"--impl-min-pass={row.min_pass}", f"--impl-report={report}"]
    # Ranks on a busy machine can be slow, and a timeout would count against the library.
    options += ["--impl-timeout=120", *row.options]
    options += ["--impl-exact-codes"] * (name == "reference")
    done = run_in(row.environment, name, "-m", "pytest", "-q", *options)
    return SURPRISING if done.returncode else AS_LISTED


def conclusion(status: int, output: str) -> str:
    """Python also exits 1 on an uncaught error, so a script must have got as far as showing both sides."""
    compared = "expected" in output.lower() and "actual" in output.lower()
    return {0: FIXED, 1: CONFIRMED}.get(status, BROKEN) if compared else BROKEN


def recorded() -> dict[str, str]:
    path = BUILD / "outcomes.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(name: str, outcome: str) -> None:
    print(f"{name}: {outcome}", flush=True)
    (BUILD / "outcomes.json").write_text(json.dumps(recorded() | {name: outcome}, indent=1))


def publish() -> int:
    """The docs get the scoreboard only if every row has been measured, and every run was as listed."""
    outcomes, corpus = recorded(), load_corpus()
    reports: dict[str, Path] = {name: path for name in ROWS if (path := BUILD / f"{name}.json").exists()}
    runs = dict(zip(reports, load_runs([*reports.values()]), strict=True))
    failed = [name for name, outcome in outcomes.items() if outcome in (SURPRISING, BROKEN)]
    for name in failed:
        print(f"{name} failed: see {BUILD / name}.log", file=sys.stderr)
    if not runs:
        return 1
    text = document.render(runs, outcomes, corpus)
    (BUILD / "scoreboard.md").write_text(text, encoding="utf-8")
    (BUILD / "scoreboard.html").write_text(page.render([*runs.values()], corpus), encoding="utf-8")
    print(f"wrote scoreboard.md and scoreboard.html in {BUILD}")
    if stale := [name for name, run in runs.items() if run.corpus_digest != corpus.digest]:
        print(f"marked as measured on another corpus: {' '.join(stale)}")
    if absent := [name for name in ROWS if name not in runs]:
        print(f"docs/scoreboard.md is unchanged: not measured: {' '.join(absent)}")
    elif not failed:
        PUBLISHED.write_text(text, encoding="utf-8")
        print("wrote docs/scoreboard.md")
    return 1 if failed else 0
