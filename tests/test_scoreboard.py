import ast
import json
import re

import pytest
from scripts.scoreboard import catalogue, document, measuring
from scripts.scoreboard.catalogue import BROKEN, CONFIRMED, FAULTS, FIXED, ROWS, SURPRISING

from shardcheck.corpus.discovery import load_corpus
from shardcheck.impls import BUILTINS, known_failures_file
from shardcheck.report import markdown
from shardcheck.report.runs import load_runs
from tests.report.samples import Sloppy, report_of, write_cases, write_reports

SCRIPTS = sorted(catalogue.FINDINGS.glob("*.py"))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return load_corpus([write_cases(tmp_path_factory.mktemp("scoreboard") / "cases")])


def run_with(tmp_path, *results):
    report = report_of(Sloppy)
    report["results"] = [report["results"][0] | {"case": f"a/{n}"} | r for n, r in enumerate(results)]
    return load_runs(write_reports(tmp_path, report))[0]


def rows_under(heading, text):
    section = text.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return [line for line in section.splitlines() if line.startswith("|")][2:]


def test_every_built_in_is_measured_and_every_script_is_of_one_fault():
    assert ROWS.keys() == BUILTINS.keys()
    assert sorted({script for row in ROWS.values() for script in row.scripts}) == SCRIPTS
    assert sorted(script for fault in FAULTS for script in fault.scripts) == [s.stem for s in SCRIPTS]
    assert all(fault.note for fault in FAULTS if fault.standing != "undisputed")


def test_known_failures_name_scripts_that_exist():
    text = "".join(path.read_text() for path in map(known_failures_file, BUILTINS) if path)
    assert {*re.findall(r"findings/(\w+)\.py", text)} <= {script.stem for script in SCRIPTS}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_finding_reads_as_a_bug_report_and_does_without_shardcheck(script):
    text = catalogue.docstring(script)
    assert text.partition("\n")[0].endswith(".") and "Seen in " in text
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


def test_only_confirmed_and_undisputed_causes_are_counted(corpus):
    one_cause = ["torch_dtensor_strided_load_scrambles", "torch_dtensor_strided_save_raises"]
    outcomes = dict.fromkeys([*one_cause, "peft_tied_head_merge"], CONFIRMED)
    text = document.render({}, outcomes | {"torch_consolidate_zeroes_scalar": FIXED}, corpus)
    assert "[1 distinct, undisputed faults]" in text
    (row,) = rows_under("Faults", text)
    assert "(https://github.com/huggingface/transformers/issues/48802)" in row
    assert len(rows_under("Not counted", text)) == len(FAULTS) - 1


def test_converters_stand_against_architectures_and_forms(tmp_path, corpus):
    valid = {"grade": "values", "source_form": "verl-fsdp:world=2", "target_form": "hf"}
    reason = "Merges: findings/peft_tied_head_merge.py"
    run = run_with(
        tmp_path,
        valid | {"model": "llama", "verdict": "pass"},
        valid | {"model": "llama-tied", "verdict": "wrong", "known_failure": reason},
        valid | {"model": "llama", "verdict": "accepted", "grade": "structure"},
        valid | {"model": "qwen3-moe", "verdict": "pass", "source_form": "verl-fsdp:world=3"},
        valid | {"model": "qwen3", "verdict": "unsupported"},
    )
    text = document.render({"verl": run}, {}, corpus)
    (row,) = rows_under("Converters of whole models", text)
    header = next(line for line in text.splitlines() if line.startswith("| Converter | From"))
    cells = dict(zip(*(map(str.strip, line.split("|")) for line in (header, row)), strict=True))
    assert {column: cell for column, cell in cells.items() if cell} == {
        "Converter": "verl",
        "From": "verl-fsdp",
        "To": "hf",
        "llama": "**1 wrong** of 2",
        "qwen3-moe": "✓ 1",
    }
    assert rows_under("When they fail", text) == [
        "| verl | Merges: [script](../findings/peft_tied_head_merge.py) (**disputed**) "
        "| **1 wrong** | llama-tied | `a/1`, from `verl-fsdp:world=2` to `hf` |"
    ]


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
    assert rows_under("All cases", text) == ["| orbax | 1.0 | 0 | **1 wrong**, 1 raised | 1 | 2 |  |"]
    assert rows_under("Failures outside whole models", text) == [
        "| orbax | Garbles. | **1 wrong** | `a/0` |",
        "| orbax | Trips. | 1 raised | `a/1` |",
    ]
    assert rows_under("Not checked", text) == [
        "| orbax | Trusts. | 1 | `a/2` |",
        "| orbax | Dies. | 1 | `a/3` |",
    ]
    assert "| wrong | crash | not checked |" in markdown.render([run])
    assert "| Sloppy 1.0 | 0/2 (**2 failed**) | 1/1 | - | 1 | 1 | 2 |" in markdown.render([run])


def test_nothing_stale_or_absent_passes_as_current(tmp_path, corpus):
    report = report_of(Sloppy)
    current, old = load_runs(
        write_reports(tmp_path, report, report | {"corpus_digest": "sha256:" + "0" * 64})
    )
    text = document.render({"verl": current, "orbax": old}, {}, corpus)
    assert "and not on this one: orbax (`000000000000`)." in text
    assert [row.split()[1] for row in rows_under("All cases", text)] == ["verl", "orbax†"]
    assert f"**Not measured:** {', '.join(name for name in ROWS if name not in ('verl', 'orbax'))}." in text


@pytest.mark.parametrize(
    ("names", "outcomes", "status", "published"),
    [(BUILTINS, {}, 0, True), (["orbax"], {}, 0, False), (BUILTINS, {"orbax": SURPRISING}, 1, False)],
)
def test_the_docs_get_only_a_whole_and_clean_scoreboard(
    tmp_path, monkeypatch, corpus, names, outcomes, status, published
):
    page = tmp_path / "published.md"
    for name, value in {"BUILD": tmp_path, "PUBLISHED": page, "load_corpus": lambda: corpus}.items():
        monkeypatch.setattr(measuring, name, value)
    (tmp_path / "outcomes.json").write_text(json.dumps(outcomes))
    report = report_of(Sloppy)
    for name in names:
        (tmp_path / f"{name}.json").write_text(
            json.dumps(report | {"implementation": {"name": name, "version": "1"}})
        )
    assert (measuring.publish(), page.exists()) == (status, published)
    assert (tmp_path / "scoreboard.html").exists()
