"""The report page in a real browser."""

import pytest
from playwright.sync_api import expect

from shardcheck.contract.text import printable
from shardcheck.impls.reference import Reference
from tests.report import samples
from tests.report.samples import HOSTILE, Idle, Sloppy, model_report, report_of, with_verdicts

PHONE = {"viewport": {"width": 390, "height": 700}}


def close(page):
    page.get_by_role("button", name="Close").click()
    page.wait_for_url(lambda url: "case=" not in url)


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
        ["values", "1/1", "0/1 ✕1", "declined"],
        ["structure", "1/1", "0/1", "declined"],
    ]


def test_by_keyboard_alone(show):
    page = show()
    page.locator(".count").last.focus()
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
    for button in page.locator("#matrix button.wrong").all():
        button.click()
        page.reload()
        expect(page.locator("[aria-pressed=true]")).to_contain_text(printable(HOSTILE))
        close(page)
    page.locator("#converters .wrong").click()
    expect(page.locator("#matrix .case")).to_have_text(["model/hostile"])
    page.go_back()
    page.locator("#matrix .case", has_text="__proto__").click()
    expect(page.get_by_role("dialog")).to_contain_text(printable(HOSTILE, keep="\n"))
    assert (page.evaluate("window.hit"), page.locator("img").count()) == (None, 0)


def test_the_totals_need_no_script(show):
    expect(show(java_script_enabled=False).locator("#grades")).to_contain_text("2 wrong")


def test_the_address_keeps_the_view_and_back_closes_the_case(show):
    page = show()
    page.fill("[name=search]", "columns rows")
    page.select_option("[name=grade]", "values")
    page.locator(".case").click()
    page.get_by_role("button", name="Idle 1.0: unsupported").click()
    assert page.url.endswith("#search=columns+rows&grade=values&case=rows%2Fto-columns&of=Idle")
    page.reload()
    expect(page.locator("[aria-pressed=true]")).to_have_text("Idle 1.0: unsupported")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator(".case")).to_have_text(["rows/to-columns"])
    page.go_forward()
    expect(page.get_by_role("dialog")).to_contain_text("not today")


def test_a_shared_case_closes_onto_its_list(show):
    page = show(address="#verdict=wrong&case=rows/to-columns")
    expect(page.locator("[aria-pressed=true]")).to_have_text("Sloppy 1.0: wrong")
    close(page)
    assert page.url.endswith("page.html#verdict=wrong")
    expect(page.locator(".case")).to_have_count(2)


def test_an_address_for_other_reports_says_what_is_missing(show):
    page = show(address="#run=Gone&verdict=constructor&case=<img>")
    expect(page.get_by_role("alert")).to_have_text(
        "Not in these reports: run=Gone, verdict=constructor, case=<img>."
    )
    expect(page.locator(".case")).to_have_count(3)


def test_fields_and_list_agree_after_back_and_forward(show, tmp_path):
    page = show()
    page.select_option("[name=grade]", "structure")
    (tmp_path / "other.html").write_text("Elsewhere")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    for step, grade, cases in [
        (page.locator("#grades .wrong.count").click, "structure", 1),
        (page.go_back, "values", 2),
        (page.go_forward, "structure", 1),
        (page.reload, "values", 2),
    ]:
        expect(page.locator("[name=grade]")).to_have_value(grade)
        expect(page.locator(".case")).to_have_count(cases)
        step()


@pytest.mark.parametrize("verdict", ["crash", "accepted"])
def test_a_name_opens_the_result_that_the_filter_asks_for(show, verdict):
    report = report_of(Reference)
    runs = [with_verdicts(report, name, "pass", name, "pass") for name in ("wrong", "accepted", "crash")]
    page = show(*runs, address=f"#verdict={verdict}")
    page.locator(".case").click()
    expect(page.locator("[aria-pressed=true]")).to_have_text(f"{verdict} 1.0: not checked ({verdict})")


def test_search_takes_words_in_any_order_from_messages_and_reasons_and_opens_a_family(show):
    sloppy = report_of(Sloppy)
    sloppy["results"][0]["known_failure"] = "Reported upstream."
    page = show(report_of(Reference), sloppy, report_of(Idle))
    page.locator(".family", has_text="rows").click()
    for words, whose in [("UPSTREAM  taken", "Sloppy"), ("today not taken", "Idle")]:
        page.fill("[name=search]", words)
        expect(page.locator(".case")).to_have_text(["rows/to-columns"])
        page.locator(".case").click()
        expect(page.locator("[aria-pressed=true]")).to_contain_text(whose)
        close(page)


def test_the_count_of_wrong_answers_leads_to_them_and_the_command_can_be_copied(show):
    page = show(permissions=["clipboard-read", "clipboard-write"])
    link = page.get_by_role("link", name="2 wrong")
    expect(link).to_have_css("font-weight", "700")
    link.click()
    expect(page.locator("#matrix .chip")).to_have_text(["wrong", "wrong"])
    expect(page.locator(".case").first).to_be_in_viewport()
    page.locator(".case").last.click()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "pytest --impl-select=rows/to-columns"


def test_on_a_phone_a_name_is_seen_with_its_verdicts_and_close_stays(show):
    passing = [with_verdicts(report_of(Reference), f"library-{n}", *["pass"] * 3) for n in range(5)]
    page = show(*passing, model_report(), report_of(Sloppy), address="#search=taken", **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".cases").scroll_into_view_if_needed()
    for selector in (".case", ".cases .wrong"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    page.locator(".case").click()
    page.locator("figure").last.scroll_into_view_if_needed()
    assert page.evaluate("document.querySelector('dialog').scrollTop") > 100
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)


def test_many_changes_are_folded_filtered_and_told_apart(show):
    report = report_of(Idle)
    verdicts = [["pass"] * 5 + ["wrong"] * 440, ["wrong"] * 5 + ["pass"] * 440]
    old, new = (
        report
        | {
            "results": [
                report["results"][0] | {"case": f"f{n % 9}/{n}", "verdict": v} for n, v in enumerate(each)
            ]
        }
        for each in verdicts
    )
    page = show(old, new, changes=True)
    kinds = page.locator("#changes .change")
    expect(kinds).to_have_text(["regressed"] * 5 + ["fixed"] * 5)
    assert len(set(kinds.evaluate_all("all => all.map(one => getComputedStyle(one).color)"))) == 2
    page.get_by_role("button", name="Show all 445 changes").click()
    expect(kinds).to_have_count(445)
    page.get_by_role("link", name="5 regressed").click()
    expect(kinds).to_have_count(5)
    page.fill("[name=search]", "f3/")
    expect(page.locator("#changes .case")).to_have_text(["f3/3"])


def test_unchecked_input_is_outside_the_totals_and_keeps_its_verdict(show):
    page = show(with_verdicts(report_of(Reference), "Lax", "crash", "crash", "pass"))
    expect(page.locator("#grades td")).to_have_text(["1/2 1 crash", "1 not checked", "no cases"])
    expect(page.locator(".scores:has-text('rows') td")).to_have_text(
        ["values", "0/1 ✕1", "structure", "1 not checked"]
    )
    page.select_option("[name=verdict]", label="any failure")
    expect(page.locator(".cases .chip")).to_have_text(["crash"])
    page.get_by_role("link", name="1 not checked").click()
    page.locator(".case").click()
    expect(page.get_by_role("dialog")).to_contain_text("crash: raised an unexpected error")


def test_converters_come_first_and_lead_to_a_picture_of_the_model(show):
    page = show(report_of(Sloppy), model_report())
    expect(page.locator("table").first).to_have_id("converters")
    expect(page.locator("#converters tbody")).to_contain_text(
        ["Every wrong answer here has source world > 1.", "hf → hf"]
    )
    page.locator("#converters [data-label=llama]").get_by_role("link", name="1 wrong").click()
    page.locator(".case").click()
    expect(page.locator(".model thead th")).to_contain_text(["Module", "\N{EN DASH}", "0", "1"])
    expect(page.locator(".model tr.failed > *")).to_have_text(
        ["model.layers.*.self_attn.k_proj.weight", "", "", "✕"]
    )


def test_filters_for_model_and_form(show):
    page = show(report_of(Sloppy), model_report())
    for name, value, cases in [
        ("model", "llama", 2),
        ("model", "llama-tied", 2),
        ("source", "hf", 1),
        ("target", "hf", 3),
    ]:
        page.select_option(f"[name={name}]", value)
        expect(page.locator(".case")).to_have_count(cases)
        page.get_by_role("button", name="Clear").click()
