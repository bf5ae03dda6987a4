import ast
import json
import re
import sys
from dataclasses import replace

import pytest
from scripts.scoreboard import catalogue, document, measuring, publishing
from scripts.scoreboard.catalogue import BROKEN, CONFIRMED, FAULTS, FIXED, OTHER_VERSION, ROWS, SCRIPTS

from shardcheck.corpus.discovery import load_corpus
from shardcheck.impls import BUILTINS, known_failures_file
from shardcheck.report import markdown
from shardcheck.report.runs import load_runs
from tests.report.samples import Sloppy, report_of, write_cases, write_reports


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return load_corpus([write_cases(tmp_path_factory.mktemp("scoreboard") / "cases")])


def run_with(tmp_path, *results):
    report = report_of(Sloppy)
    report["results"] = [report["results"][0] | {"case": f"a/{n}"} | r for n, r in enumerate(results)]
    return load_runs(write_reports(tmp_path, report))[0]


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "BUILD", tmp_path)
    return tmp_path


def keep_everything(report):
    for name in ROWS:
        for file in measuring.reports_of(name):
            file.write_text(json.dumps(report))
    for script in SCRIPTS:
        measuring.outcome_file(script).write_text(CONFIRMED)


def rows_under(heading, text):
    section = text.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return [line for line in section.splitlines() if line.startswith("|")][2:]


def test_every_built_in_is_measured_and_every_script_is_of_one_fault():
    assert ROWS.keys() == BUILTINS.keys()
    assert all(map(catalogue.environment_of, SCRIPTS))
    assert sorted(script for fault in FAULTS for script in fault.scripts) == [s.stem for s in SCRIPTS]
    assert all(fault.note for fault in FAULTS if fault.standing != "undisputed")


def test_known_failures_name_scripts_that_exist():
    text = "".join(path.read_text() for path in map(known_failures_file, BUILTINS) if path)
    assert {*re.findall(r"findings/(\w+)\.py", text)} <= {script.stem for script in SCRIPTS}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_finding_reads_as_a_bug_report_and_does_without_shardcheck(script):
    text = catalogue.docstring(script)
    assert text.partition("\n")[0].endswith(".") and "Seen in " in text
    assert catalogue.versions_named(script) or "Seen in build" in text
    assert "shardcheck" not in text and "--impl" not in text
    imports = [
        n for n in ast.walk(ast.parse(script.read_text())) if isinstance(n, ast.Import | ast.ImportFrom)
    ]
    assert not any("shardcheck" in ast.unparse(node) for node in imports)


@pytest.mark.parametrize(
    ("status", "output", "expected"),
    [
        (1, "expected 1\nactual 2", CONFIRMED),
        (0, "expected 1\nactual 1", FIXED),
        (1, "", BROKEN),
        (-9, "expected 1\nactual 2", BROKEN),
    ],
)
def test_a_script_that_dies_confirms_nothing(status, output, expected):
    assert measuring.conclusion(status, output) == expected


@pytest.mark.parametrize(
    ("installed", "expected"),
    [({"a-b": "1.2.3+cpu"}, CONFIRMED), ({"a-b": "1.2.4"}, OTHER_VERSION), ({}, OTHER_VERSION)],
)
def test_a_script_runs_only_against_the_version_that_it_names(build, installed, expected):
    script = build / "finding.py"
    script.write_text('"""Seen in A_b\n1.2.3."""\nprint("expected 1, actual 2")\nraise SystemExit(1)')
    assert measuring.run_script([sys.executable], script, installed) == expected


def test_only_what_is_asked_for_or_missing_is_measured(build):
    keep_everything({})
    assert not list(measuring.missing([]))
    measuring.reports_of("mlx-lm")[1].unlink()
    measuring.forget(["torch-dcp", "peft_tied_head_merge"])
    left = {work.environment: (work.parts, [s.stem for s in work.scripts]) for work in measuring.missing([])}
    assert left == {
        "mlx-lm": ([("mlx-lm", 1)], []),
        "torch213": ([("torch-dcp", 0)], []),
        "peft": ([], ["peft_tied_head_merge"]),
    }
    assert [work.environment for work in measuring.missing(["torch213", "orbax"])] == ["torch213"]


def test_an_interrupted_run_leaves_its_row_unmeasured(build):
    interrupted = "import sys; open(sys.argv[5].partition('=')[2], 'w').close(); sys.exit(2)"
    measuring._run_suite([sys.executable, "-c", interrupted], "orbax", 0)
    assert (build / "orbax.0.unfinished.json").exists()
    assert [work.parts for work in measuring.missing(["orbax"])] == [[("orbax", 0)]]


def test_only_confirmed_and_undisputed_causes_are_counted_and_published_models_come_first(corpus):
    one_cause = ["torch_dtensor_strided_load_scrambles", "torch_dtensor_strided_save_raises"]
    outcomes = dict.fromkeys([*one_cause, "peft_tied_head_merge", "mlx_lm_gpt2_prefix"], CONFIRMED)
    text = document.render({}, outcomes | {"torch_consolidate_zeroes_scalar": FIXED}, corpus)
    assert "**2 distinct, undisputed faults**" in text
    (published,) = rows_under("Faults that touch a published model", text)
    assert published.startswith("| [1](../findings/mlx_lm_gpt2_prefix.py)") and "distilgpt2" in published
    (other,) = rows_under("Other faults", text)
    assert "(https://github.com/huggingface/transformers/issues/48802)" in other
    assert len(rows_under("Not counted", text)) == len(FAULTS) - 2


def test_ports_stand_against_architectures(tmp_path, corpus):
    valid = {"grade": "values", "source_form": "hf", "target_form": "any", "features": ["logits"]}
    changed = valid | {"grade": "settings", "verdict": "wrong"}
    reason = "Prefix: findings/mlx_lm_gpt2_prefix.py"
    run = run_with(
        tmp_path,
        valid | {"model": "llama", "verdict": "pass"},
        valid | {"model": "llama-tied", "verdict": "wrong", "known_failure": reason},
        valid | {"model": "mixtral", "verdict": "crash", "known_failure": "Fixes a <size>."},
        valid | {"model": "qwen3_moe", "verdict": "pass"},
        valid | {"model": "qwen3-moe", "verdict": "accepted", "grade": "structure"},
        valid | {"model": "qwen3", "verdict": "unsupported"},
        valid | {"model": "qwen2", "verdict": "pass"},
        changed | {"model": "qwen2", "case": "logits/hf-qwen2-rope_scaling.yarn"},
        changed | {"model": "qwen2", "case": "logits/hf-qwen2-rope_scaling.linear"},
        valid | {"model": "opt", "verdict": "pass"},
        valid | {"model": "gpt2", "verdict": "crash", "known_failure": reason},
    )
    text = document.render({"mlx-lm": run}, {"mlx_lm_gpt2_prefix": CONFIRMED}, corpus)
    (row,) = rows_under("Ports by architectures", text)
    header = next(line for line in text.splitlines() if line.startswith("| Port | llama"))
    cells = dict(zip(*(map(str.strip, line.split("|")) for line in (header, row)), strict=True))
    fault, other = "[1](../findings/mlx_lm_gpt2_prefix.py)", len(FAULTS) + 1
    assert {column: cell for column, cell in cells.items() if cell not in ("", "·")} == {
        "Port": "mlx-lm",
        "llama": f"✗ ({fault})",
        "mixtral": f"! ({other})",
        "qwen2": "≈",
        "qwen3-moe": "✓",
        "Others": "1&nbsp;✓ 1&nbsp;!",
    }
    assert rows_under("Where the other architectures fail", text) == [f"| mlx-lm |  | gpt2 ({fault}) |"]
    assert rows_under("Settings that are ignored or misread", text) == ["| mlx-lm | `rope_scaling` 1 |"]
    assert rows_under("Other causes", text) == [f"| {other} | mlx-lm | Fixes a &lt;size&gt;. | `a/2` |"]


def test_what_is_not_checked_is_outside_the_totals(tmp_path, corpus):
    results = [
        ("values", "wrong", "Garbles."),
        ("values", "crash", "Trips."),
        ("structure", "accepted", "Trusts."),
        ("structure", "crash", "Dies."),
        ("structure", "pass", "-"),
    ]
    run = run_with(tmp_path, *({"grade": g, "verdict": v, "known_failure": why} for g, v, why in results))
    text = document.render({"orbax": run}, {}, corpus)
    assert rows_under("What each row runs", text)[0].startswith("| orbax | 1.0 | 1 | 2 | 2 |")
    assert [row.split(" | ")[2] for row in rows_under("Other causes", text)] == ["Garbles.", "Trips."]
    assert "| wrong | crash | not checked |" in markdown.render([run])
    assert "| Sloppy 1.0 | 0/2 (**2 failed**) | 1/1 | - | 1 | 1 | 2 |" in markdown.render([run])


def test_nothing_stale_or_absent_passes_as_current(tmp_path, corpus):
    report = report_of(Sloppy)
    current, old = load_runs(
        write_reports(tmp_path, report, report | {"corpus_digest": "sha256:" + "0" * 64})
    )
    text = document.render({"verl": current, "orbax": old}, {}, corpus, ["verl"])
    assert [row.split()[1] for row in rows_under("What each row runs", text)] == ["verl", "orbax†"]
    assert f"**Not measured:** {', '.join(name for name in ROWS if name not in ('verl', 'orbax'))}." in text
    assert "**Measured only in part:** verl." in text


@pytest.mark.parametrize(
    ("verdict", "forgotten", "partial", "problem"),
    [
        ("accepted", [], False, ""),
        (
            "pass",
            [],
            False,
            "orbax: integrity/replicas-differ-first: pass, where the known failures have accepted",
        ),
        ("accepted", ["peft_tied_head_merge"], False, "peft_tied_head_merge: not run"),
        ("accepted", ["verl-megatron"], True, "verl-megatron: not measured"),
    ],
)
def test_the_docs_get_a_scoreboard_with_gaps_or_surprises_only_if_asked(
    build, monkeypatch, capsys, corpus, verdict, forgotten, partial, problem
):
    page = build / "published.md"
    rows = {name: replace(ROWS[name], min_pass=0) for name in ("orbax", "verl-megatron")}
    for name, value in {"PUBLISHED": page, "load_corpus": lambda: corpus, "ROWS": rows}.items():
        monkeypatch.setattr(publishing, name, value)
    report = report_of(Sloppy)
    keep_everything(report | {"results": []})
    result = report["results"][0] | {"case": "integrity/replicas-differ-first", "verdict": verdict}
    measuring.reports_of("orbax")[0].write_text(json.dumps(report | {"results": [result]}))
    measuring.forget(forgotten)
    assert (publishing.publish(partial), page.exists()) == (bool(problem), partial or not problem)
    assert capsys.readouterr().err.strip() == problem
    assert (build / "scoreboard.html").exists()
