import copy
import json
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from shardcheck.cli import build_app
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import printable
from shardcheck.impls.reference import Reference
from shardcheck.report.changes import changes
from shardcheck.report.runs import load_runs
from tests.helpers import cli, run_suite
from tests.report import samples
from tests.report.samples import HOSTILE, Idle, Sloppy, page_data, report_of, write_reports

OTHER_DIGEST = "sha256:" + "0" * 64


@pytest.fixture
def render(tmp_path):
    cases = samples.write_cases(tmp_path / "cases")

    def render(suffix, *reports, options=()):
        out = tmp_path / f"out{suffix}"
        arguments = ["report", *write_reports(tmp_path, *reports), "--out", out, "--cases", cases, *options]
        CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
        return out.read_text(encoding="utf-8")

    return render


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_real_run_becomes_a_page_with_pictures(tmp_path):
    run = run_suite("--impl=reference", "--impl-select=even/rows-2-to-1", "--impl-output-dtype=float64")
    assert run.report["implementation"]["declared"] == {"statements": None, "output_dtype": "float64"}
    done = cli("report", *write_reports(tmp_path, run.report), "--out", tmp_path / "new" / "page.html")
    assert (done.returncode, done.stderr) == (0, "")
    data = page_data((tmp_path / "new" / "page.html").read_text())
    assert [case["id"] for case in data["cases"]] == ["even/rows-2-to-1"]
    assert any(isinstance(entry, dict) and entry.get("heading") == "Source" for entry in data["pool"])


def test_markdown_counts_by_grade_and_family(render):
    text = render(".md", report_of(Reference), report_of(Sloppy), report_of(Idle))
    assert "| Implementation | values | structure | integrity | wrong | unsupported | unproven |" in text
    assert "| Reference 1.0 | 2/2 | 1/1 | - |  |  |  |" in text
    assert "| Sloppy 1.0 | 0/2 (**2 failed**) | 0/1 | - | 2 |  | 1 |" in text
    assert "| rows | values | 1/1 | 0/1 (**1 failed**) | declined |" in text
    assert "| rows/to-columns | wrong | rank1/w" in text


def test_markdown_does_not_list_known_failures_as_unexpected(render):
    report = report_of(Sloppy)
    for result in report["results"]:
        result["known_failure"] = "As ever."
    assert "Unexpected" not in render(".md", report)


def test_without_out_markdown_is_printed(tmp_path):
    done = cli("report", *write_reports(tmp_path, report_of(Reference)))
    assert done.returncode == 0 and done.stdout.startswith("| Implementation |")


@pytest.mark.parametrize("options", [(), ["--changes"]])
def test_text_stays_text_in_markdown(render, options):
    text = render(
        ".md",
        report_of(Reference) | {"corpus_digest": OTHER_DIGEST},
        samples.hostile_report(),
        options=options,
    )
    parsed = Parsed(MarkdownIt("gfm-like", {"linkify": False}).render(text))
    assert set(parsed.tags) <= {
        "blockquote",
        "p",
        "strong",
        "code",
        "h3",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert printable(HOSTILE) in parsed.texts
    assert "://" not in text.replace("\\://", "") and "www." not in text
    assert text.replace("\n", "").isprintable()


def test_text_stays_text_in_the_page(render):
    tame = Parsed(render(".html", report_of(Reference), samples.model_report(), options=["--changes"]))
    html = render(".html", report_of(Reference), samples.hostile_report(), options=["--changes"])
    parsed = Parsed(html)
    assert set(parsed.tags) <= set(tame.tags) and parsed.attributes <= tame.attributes
    assert parsed.tags.count("script") == 2
    assert printable(HOSTILE) in parsed.texts
    assert printable(HOSTILE, keep="\n") in page_data(html)["pool"]


def test_the_page_refers_to_nothing_else(render):
    html = render(".html", report_of(Sloppy))
    assert "src" not in Parsed(html).attributes and "url(" not in html
    assert html.count("href=") == html.count('href="#') > 0


def test_markdown_tells_unchecked_input_from_no_cases(render):
    lax = samples.with_verdicts(report_of(Reference), "Lax", "pass", "accepted", "pass")
    assert "| Lax 1.0 | 2/2 | not checked | - | 1 |" in render(".md", lax)


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_different_corpora_are_flagged(render, suffix):
    same = [report_of(Reference), report_of(Sloppy)]
    assert "different corpora" not in render(suffix, *same)
    assert "different corpora" in render(suffix, same[0], same[1] | {"corpus_digest": OTHER_DIGEST})


def test_a_case_of_another_corpus_gets_a_note_and_no_picture(render):
    assert "legend" in json.dumps(page_data(render(".html", report_of(Sloppy)))["pool"])
    report = report_of(Sloppy) | {"corpus_digest": OTHER_DIGEST}
    report["results"][0]["case"] = "else/where"
    pool = json.dumps(page_data(render(".html", report))["pool"])
    assert "another corpus" in pool and "not at hand" in pool and "legend" not in pool


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_optional_fields_may_be_absent_and_unknown_ones_present(render, suffix):
    report = report_of(Sloppy)
    required = ("case", "operation", "grade", "features", "codes", "verdict", "message")
    report["results"] = [
        {"later": 1} | {key: result[key] for key in required} for result in report["results"]
    ]
    assert "rows/to-columns" in render(suffix, report, report | {"results": []})


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_a_failure_found_by_fuzzing_is_not_hidden(render, suffix):
    failure = {"verdict": "wrong", "flaky": False, "recipe": {"family": "a", "name": "b", "purpose": "C."}}
    fuzz = {"seed": 7, "verdicts": {"pass": 4, "wrong": 1}, "failure": failure}
    text = render(suffix, report_of(Reference) | {"fuzz": fuzz})
    assert "For Reference 1.0, fuzzing with seed 7 FAILED (wrong): 4 pass, 1 wrong." in text


def test_two_runs_of_one_version_are_told_apart_by_file(tmp_path):
    runs = load_runs(write_reports(tmp_path, report_of(Idle), report_of(Idle)))
    assert [run.title for run in runs] == ["Idle 1.0 (report-0.json)", "Idle 1.0 (report-1.json)"]


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("wrong", "wrong", []),
        ("pass", "wrong", ["regressed"]),
        ("pass", "unsupported", ["regressed"]),
        ("unsupported", "crash", ["regressed"]),
        ("wrong", "pass", ["fixed"]),
        ("wrong", "unsupported", ["changed"]),
        (None, "pass", ["added"]),
        ("pass", None, ["removed"]),
    ],
)
def test_kinds_of_change(tmp_path, before, after, kinds):
    report = report_of(Idle)
    pair = [
        report | {"results": [report["results"][0] | {"verdict": v}] if v else []} for v in (before, after)
    ]
    assert [change.kind for change in changes(*load_runs(write_reports(tmp_path, *pair)))] == kinds


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_changes_are_shown_when_asked_for(render, suffix):
    pair = report_of(Sloppy), report_of(Reference)
    assert "3 fixed" in render(suffix, *pair, options=["--changes"])
    assert "3 fixed" not in render(suffix, *pair)


def test_many_large_reports_make_a_small_page(render):
    report = report_of(Sloppy)
    (wrong, *_) = report["results"]
    report["results"] = [
        wrong | {"case": f"f{n % 40}/case-{n}", "rerun": f"pytest --impl-select=f{n % 40}/case-{n}"}
        for n in range(400)
    ]
    one, four = (len(render(".html", *[report] * count)) for count in (1, 4))
    assert (four - one) / (3 * 400) < 40


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda report: report.update(version=2), "version: 2 is not supported"),
        (lambda report: report.pop("results"), "'results' is a required property"),
        (lambda report: report["results"][1].update(verdict="passed"), r"results\[1\].verdict: .*'pass'"),
        (lambda report: report["results"].append(report["results"][0]), r"results\[3\].case: .* twice"),
    ],
)
def test_a_bad_report_is_named_with_its_field(render, damage, message):
    report = copy.deepcopy(report_of(Idle))
    damage(report)
    with pytest.raises(InputError, match=f"report-0.json: {message}"):
        render(".html", report)


def test_changes_needs_two_reports(render):
    with pytest.raises(InputError, match="needs two reports"):
        render(".html", report_of(Idle), options=["--changes"])


@pytest.mark.parametrize("suffix", [".txt", ""])
def test_an_unknown_suffix_is_refused(render, tmp_path, suffix):
    with pytest.raises(InputError, match=r"--out must end in \.html for a page, or in \.md"):
        render(suffix, report_of(Idle))
    assert not (tmp_path / f"out{suffix}").exists()


def test_pictures_show_what_was_asked_under_declared_statements(render):
    pool = page_data(render(".html", report_of(samples.Transposer)))["pool"]
    grids = [
        (entry["title"], entry["wrong"]) for entry in pool if isinstance(entry, dict) and "rows" in entry
    ]
    assert ("kernel float32 [6, 4]", [[0, 1]]) in grids
    assert "w^T -> kernel" in pool and "Drawn as it was asked" in json.dumps(pool)
    assert "Drawn as" not in json.dumps(page_data(render(".html", report_of(Sloppy))))


def test_statements_that_do_not_fit_leave_the_case_as_stored(render):
    report = report_of(Idle)
    report["implementation"]["declared"] = {"statements": ["absent -> x"]}
    assert "do not apply to this case" in render(".html", report)


def test_a_report_is_never_overwritten(tmp_path):
    first, second = write_reports(tmp_path, report_of(Idle), report_of(Sloppy))
    before = first.read_bytes()
    done = cli("report", "--out", first, second)
    assert (done.returncode, first.read_bytes()) == (2, before)
    assert done.stderr == f"shardcheck: {first}: --out would overwrite a report; name a .html or .md file\n"
