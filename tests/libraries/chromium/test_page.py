"""The report page in a real browser: `chromium` on PATH, or the one that SHARDCHECK_CHROMIUM names."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from shardcheck.contract.text import printable
from shardcheck.corpus.discovery import load_corpus
from shardcheck.impls.reference import Reference
from shardcheck.report.page import render
from shardcheck.report.runs import load_runs
from tests.report import samples
from tests.report.samples import HOSTILE, Idle, Sloppy, report_of


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("SHARDCHECK_CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or name it in SHARDCHECK_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page of reports. Afterwards, it must have raised no error and fetched nothing."""
    corpus = load_corpus([samples.write_cases(tmp_path / "cases")])
    file, problems = tmp_path / "page.html", []

    def show(*reports, changes=False, **options):
        reports = reports or map(report_of, (Reference, Sloppy, Idle))
        runs = load_runs(samples.write_reports(tmp_path, *reports))
        file.write_text(render(runs, corpus, changes), encoding="utf-8")
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
        page.goto(file.as_uri())
        return page

    yield show
    for context in browser.contexts:
        context.close()
    assert not problems


def marked(page, heading):
    cells = page.locator(f".panels section:has(h3:has-text('{heading}')) .grid .cell")
    return [index for index, text in enumerate(cells.all_inner_texts()) if text == "✕"]


def test_a_click_shows_purpose_diagnosis_rerun_and_the_wrong_elements(show):
    page = show()
    page.locator("#matrix .wrong[data-case='rows/to-columns']").click()
    for text in ("Rows taken for columns.", "rank1/w float32 [4, 3]", "pytest --impl-select=rows/to-columns"):
        expect(page.get_by_role("dialog")).to_contain_text(text)
    assert [marked(page, side) for side in ("Source", "Target", "Wrong")] == [[], [3, 23], [0, 11]]
    page.get_by_role("button", name="Reference 1.0: pass").click()
    assert marked(page, "Target") == []


@pytest.mark.parametrize(
    ("choices", "cases"),
    [
        ({"grade": "structure"}, 1),
        ({"feature": "inner_cut"}, 2),
        ({"operation": "reshard"}, 3),
        ({"verdict": "unproven"}, 1),
        ({"verdict": "any failure"}, 2),
        ({"verdict": "unexpected failure", "grade": "structure"}, 0),
        ({"verdict": "not the same for all"}, 3),
        ({"verdict": "wrong", "run": "Reference 1.0"}, 0),
    ],
)
def test_filters(show, choices, cases):
    page = show()
    for name, label in choices.items():
        page.select_option(f"[name={name}]", label=label)
    expect(page.locator(".case")).to_have_count(cases)
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".case")).to_have_count(3)


def test_a_family_is_counted_by_grade(show):
    rows = show().locator(".scores:has-text('rows') tr")
    assert [row.locator("td").all_inner_texts() for row in rows.all()] == [
        ["values", "1/1", "0/1 ✕1", "0/1"],
        ["structure", "1/1", "0/1", "0/1"],
    ]


def test_by_keyboard_alone(show):
    page = show()
    page.keyboard.press("Tab")
    page.keyboard.type("dirty\n")
    expect(page.locator(".case")).to_have_text(["padded/vocabulary"])
    for _ in range(7):
        page.keyboard.press("Tab")
    expect(page.locator(".family")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".case")).to_have_count(0)
    for key in ("Space", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Sloppy 1.0: wrong")).to_be_focused()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("not today")
    page.keyboard.press("Escape")
    expect(page.locator(".case")).to_be_focused()


def test_a_change_opens_either_side(show):
    page = show(report_of(Reference), report_of(Sloppy), changes=True)
    page.locator("#changes .wrong").first.click()
    expect(page.locator("[aria-pressed=true]")).to_have_text("Sloppy 1.0: wrong")


def test_hostile_text_is_shown_and_not_obeyed(show):
    page = show(report_of(Reference), samples.hostile_report(), changes=True)
    for button in page.locator("button.wrong").all():
        button.click()
        page.keyboard.press("Escape")
    page.locator(".case", has_text="__proto__").click()
    expect(page.get_by_role("dialog")).to_contain_text(printable(HOSTILE, keep="\n"))
    assert (page.evaluate("window.hit"), page.locator("img").count()) == (None, 0)


def test_a_narrow_screen_scrolls_the_tables_and_not_the_page(show):
    page = show(viewport={"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_the_totals_need_no_script(show):
    expect(show(java_script_enabled=False).locator("#grades")).to_contain_text("2 wrong")
