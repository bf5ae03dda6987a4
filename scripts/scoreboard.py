"""Measure every built-in implementation, run every script in findings/, and write docs/scoreboard.md.

Run it as `tox -e scoreboard`. Reports, logs and the HTML page go to build/scoreboard.
"""

import argparse
import ast
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shardcheck.corpus.discovery import load_corpus
from shardcheck.judge.outcome import FAILURES
from shardcheck.report import markdown, page
from shardcheck.report.markdown import escape, table
from shardcheck.report.runs import Result, Run, corpus_warning, load_runs

CHECKOUT = Path(__file__).resolve().parent.parent
BUILD = CHECKOUT / "build" / "scoreboard"


class Entry(NamedTuple):
    environment: str
    # Its library's scripts are findings/LIBRARY_*.py.
    library: str
    min_pass: int


IMPLEMENTATIONS = {
    "reference": Entry("torch213", "shardcheck", 1200),
    "torch-dcp": Entry("torch213", "torch", 300),
    "torch-dcp-hf": Entry("torch213", "torch", 250),
    "torch-dtensor": Entry("torch213", "torch", 250),
    "dcp-to-torch-save": Entry("torch213", "torch", 30),
    "paddle": Entry("paddle", "paddle", 400),
    "peft": Entry("peft", "peft", 67),
    "llama-cpp": Entry("llama-cpp", "llama_cpp", 24),
    "deepspeed": Entry("deepspeed", "deepspeed", 120),
    "ds-to-universal": Entry("deepspeed", "deepspeed", 11),
    "deepspeed-resume": Entry("deepspeed", "deepspeed", 12),
    "torch-dcp-state": Entry("torch213", "torch", 8),
    "verl": Entry("verl", "verl", 50),
    "accelerate": Entry("accelerate", "accelerate", 60),
    "transformers-load": Entry("transformers", "transformers", 26),
    "transformers-save": Entry("transformers", "transformers", 26),
    "transformers-tp": Entry("transformers", "transformers", 26),
    "megatron": Entry("megatron", "megatron", 280),
    "transformers-dequantise": Entry("quantisers", "transformers", 17),
    "compressed-tensors": Entry("quantisers", "compressed_tensors", 16),
    "orbax": Entry("orbax", "orbax", 190),
    "vllm": Entry("vllm", "vllm", 66),
}
AS_LISTED, SURPRISING = "as listed", "not as listed"
CONFIRMED, FIXED, BROKEN = "confirmed", "not reproduced", "the script failed"
WRONG, RAISES, UNCHECKED, UNCLEAN = KINDS = (
    "Gives wrong data",
    "Raises on valid input",
    "Does not check this",
    "Crashes on invalid input",
)
EXPLANATIONS = {
    WRONG: "The library answered, and the answer differs from the golden.",
    RAISES: "No data is harmed, but the job cannot be done.",
    UNCHECKED: "The library answered input that the specification refuses. Most never promised such a check, "
    "so these are limits to know about rather than bugs.",
    UNCLEAN: "The input was not accepted, but the error does not look like a check.",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="measure only these, and their libraries' findings; the others keep their last measurements",
    )
    names = parser.parse_args().names or list(IMPLEMENTATIONS)
    if unknown := [name for name in names if name not in IMPLEMENTATIONS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(IMPLEMENTATIONS)}")
    BUILD.mkdir(parents=True, exist_ok=True)
    environments = ",".join(dict.fromkeys(IMPLEMENTATIONS[name].environment for name in names))
    subprocess.run(
        [sys.executable, "-m", "tox", "run", "--notest", "-e", environments], cwd=CHECKOUT, check=True
    )
    for name in names:
        record(name, measure(name))
    for entry in {IMPLEMENTATIONS[name].library: IMPLEMENTATIONS[name] for name in names}.values():
        for script in findings(entry.library):
            record(script.stem, reproduce(script, entry.environment))
    return publish()


def findings(library: str) -> list[Path]:
    return sorted((CHECKOUT / "findings").glob(f"{library}_*.py"))


def run_in(environment: str, log: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "tox", "exec", "-qq", "-e", environment, "--", "python", *arguments]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    (BUILD / f"{log}.log").write_text(done.stdout + done.stderr, encoding="utf-8")
    return done


def measure(name: str) -> str:
    """Whether it got exactly its known failures, and enough passes."""
    entry, report = IMPLEMENTATIONS[name], BUILD / f"{name}.json"
    report.unlink(missing_ok=True)
    options = [f"--impl={name}", f"--impl-min-pass={entry.min_pass}", f"--impl-report={report}"]
    # Ranks on a busy machine can be slow, and a timeout would count against the library.
    options += ["--impl-timeout=120"]
    options += ["--impl-exact-codes"] * (name == "reference")
    done = run_in(entry.environment, name, "-m", "pytest", "-q", *options)
    return SURPRISING if done.returncode else AS_LISTED


def reproduce(script: Path, environment: str) -> str:
    done = run_in(environment, script.stem, str(script))
    return conclusion(done.returncode, done.stdout)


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
    """The docs get the scoreboard only if it is whole and every run was as listed."""
    outcomes, corpus = recorded(), load_corpus()
    runs = load_runs([path for name in IMPLEMENTATIONS if (path := BUILD / f"{name}.json").exists()])
    failed = [name for name, outcome in outcomes.items() if outcome in (SURPRISING, BROKEN)]
    for name in failed:
        print(f"{name} failed: see {BUILD / name}.log", file=sys.stderr)
    if not runs:
        return 1
    text = render(runs, outcomes)
    (BUILD / "scoreboard.md").write_text(text, encoding="utf-8")
    (BUILD / "scoreboard.html").write_text(page.render(runs, corpus), encoding="utf-8")
    print(f"wrote scoreboard.md and scoreboard.html in {BUILD}")
    current = {run.name for run in runs if run.corpus_digest == corpus.digest}
    if absent := [name for name in IMPLEMENTATIONS if name not in current]:
        print(f"docs/scoreboard.md is unchanged: not measured on this corpus: {' '.join(absent)}")
    elif not failed:
        (CHECKOUT / "docs" / "scoreboard.md").write_text(text, encoding="utf-8")
        print("wrote docs/scoreboard.md")
    return 1 if failed else 0


def render(runs: Sequence[Run], outcomes: dict[str, str]) -> str:
    blocks = [
        "# Scoreboard",
        f"Every built-in implementation on the {len(runs[0].results)} cases of corpus `{runs[0].corpus}`, "
        "on CPU. `tox -e scoreboard` measures it and writes this page, and an HTML page with every case "
        "as `build/scoreboard/scoreboard.html`.",
        escape(corpus_warning(runs) or ""),
        markdown.grade_table(runs),
        markdown.legend(runs),
        "An implementation declines what its library cannot be told: other operations, layouts that it "
        "cannot express, and damage that has no counterpart in its own files. A low count of passes means a "
        "narrow job. Only failures count against a library.",
        *fault_section(runs, outcomes),
        *failure_sections(runs),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def fault_section(runs: Sequence[Run], outcomes: dict[str, str]) -> Iterator[str]:
    versions = {IMPLEMENTATIONS[run.name].library: run.version for run in runs}
    rows = [
        [
            escape(f"{library} {version}"),
            escape(headline(script)),
            f"[{outcomes.get(script.stem, 'not run')}](../findings/{script.name})",
        ]
        for library, version in versions.items()
        for script in findings(library)
    ]
    confirmed = sum(row[2].startswith(f"[{CONFIRMED}]") for row in rows)
    if not rows:
        return
    yield "## Faults on valid input"
    yield (
        f"{confirmed} of {len(rows)} are confirmed by a script that uses the library alone, without "
        "shardcheck. A script prints what it expected and what it got, and exits 1 while the fault is there."
    )
    yield table(["Library", "Fault", "Script"], rows)


def headline(script: Path) -> str:
    return (ast.get_docstring(ast.parse(script.read_bytes())) or script.stem).partition("\n")[0]


def failure_sections(runs: Sequence[Run]) -> Iterator[str]:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for run in runs:
        for result in run.results.values():
            if result.verdict in FAILURES:
                reason = result.known_failure or "Not a known failure."
                groups[kind_of(result), run.name, reason].append(result.case)
    yield "## Known failures"
    for kind in KINDS:
        rows = [
            [escape(name), with_links(escape(reason)), str(len(cases)), f"`{cases[0]}`"]
            for (group_kind, name, reason), cases in groups.items()
            if group_kind == kind
        ]
        if rows:
            header = ["Implementation", "Reason", "Cases", "For example"]
            yield from [f"### {kind}", EXPLANATIONS[kind], table(header, rows)]


def with_links(reason: str) -> str:
    return re.sub(r"findings/(\w+\.py)", r"[\1](../findings/\1)", reason)


def kind_of(result: Result) -> str:
    if result.verdict == "wrong":
        return WRONG
    if result.verdict == "accepted":
        return UNCHECKED
    return RAISES if result.grade == "values" else UNCLEAN


if __name__ == "__main__":
    sys.exit(main())
