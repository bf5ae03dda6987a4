"""The page at the scoreboard's size: 33 implementations and every architecture."""

import pytest
from playwright.sync_api import expect

from shardcheck.impls.reference import Reference
from shardcheck.models.catalogue import ARCHITECTURES, models_named
from tests.report.samples import Sloppy, model_report, report_of, with_verdicts

MODELS = [models_named(architecture.name)[0].name for architecture in ARCHITECTURES]


def screen(width):
    return {"viewport": {"width": width, "height": 700}}


def converter(name, *verdicts, models=MODELS):
    """It has each verdict once on every architecture."""
    report = model_report()
    results = [
        report["results"][0] | {"case": f"swept/{name}-{model}-{number}", "model": model, "verdict": verdict}
        for model in models
        for number, verdict in enumerate(verdicts)
    ]
    return report | {"implementation": {"name": name, "version": "1.0"}, "results": results}


def crowd():
    return [converter(f"converter-{n}", "pass", "wrong", "unsupported") for n in range(33)]


@pytest.mark.parametrize("width", [1280, 390])
def test_no_table_is_wider_than_the_screen(show, width):
    page = show(*crowd(), **screen(width))
    assert page.locator("html, .scroll").evaluate_all(
        "all => all.map(one => one.scrollWidth - one.clientWidth)"
    ) == [0, 0, 0, 0]
    expect(page.locator(".cases tr").first.locator("td:visible")).to_have_count(1)


def test_the_models_names_stay_in_view(show):
    page = show(*crowd(), **screen(1280))
    page.locator("#converters tbody").nth(20).scroll_into_view_if_needed()
    expect(page.locator("#converters thead th").last).to_be_in_viewport()


def test_failures_come_first_and_the_references_clean_rows_are_left_out(show):
    verdicts = {"reference": "pass", "clean": "pass", "raises": "crash", "spoils": "wrong"}
    page = show(*(converter(name, verdict) for name, verdict in verdicts.items()))
    expect(page.locator("#converters th a")).to_have_text(["spoils", "raises", "clean"])
    expect(page.locator("#converters .raised")).to_have_count(len(MODELS))
    page.locator("#converters").get_by_role("link", name="raises").click()
    expect(page.locator(".cases .chip")).to_have_text(["crash"] * len(MODELS))
    expect(show(converter("reference", "pass")).locator("#converters th a")).to_have_text(["reference"])
    page = show(converter("reference", "wrong"), converter("clean", "pass"))
    expect(page.locator("#converters th a")).to_have_text(["reference", "clean"])


def test_a_declined_case_does_not_lower_a_score(show):
    page = show(converter("narrow", "pass", "unsupported"))
    count = len(MODELS)
    expect(page.locator("#converters .right")).to_have_text(["1/1 1 unsupported"] * count)
    expect(page.locator("#grades td").first).to_have_text(f"{count}/{count} {count} unsupported")
    expect(page.locator(".scores td").last).to_have_text(f"{count}/{count}")


def test_those_that_declined_a_case_are_folded_away(show):
    report = report_of(Reference)
    idle = [with_verdicts(report, f"idle-{n}", *["unsupported"] * 3) for n in range(25)]
    page = show(*idle, report, address="#case=rows/to-columns", **screen(390))
    expect(page.locator(".choices .chip:visible")).to_have_text(["Reference 1.0: pass"])
    page.get_by_text("25 others declined it").click()
    page.get_by_role("button", name="idle-7 1.0").click()
    expect(page.locator("[aria-pressed=true]")).to_have_text("idle-7 1.0: unsupported")


def test_a_phones_first_screen_names_every_converter_with_wrong_answers(show):
    links = show(*crowd()[:8], converter("clean", "pass"), **screen(390)).locator("#spoiling a")
    expect(links).to_have_text([f"converter-{n}" for n in range(8)])
    expect(links.last).to_be_in_viewport()


def test_the_warning_about_corpora_leaves_a_phones_first_screen_to_the_wrong_converters(show):
    reports = crowd()[:16] + [converter(f"clean-{n}", "pass") for n in range(17)]
    reports[0]["corpus_digest"] = "sha256:" + "a" * 64
    page = show(*reports, **screen(390))
    expect(page.locator("#spoiling a").last).to_be_in_viewport(ratio=1)
    page.get_by_text("different corpora").click()
    expect(page.locator("#corpora p:visible").first).to_have_text("converter-0 1.0 on aaaaaaaaaaaa")


@pytest.mark.parametrize("width", [1280, 390])
def test_a_link_or_a_pasted_address_brings_the_list_into_view_and_back_returns(show, width):
    page = show(*crowd(), address="#run=converter-1&verdict=wrong", **screen(width))
    first, link = page.locator(".case").first, page.locator("#converters .count.wrong").last
    expect(first).to_be_in_viewport()
    link.click()
    expect(first).to_contain_text("converter-32")
    expect(first).to_be_in_viewport()
    page.go_back()
    expect(first).to_contain_text("converter-1-")
    expect(link).to_be_in_viewport()
    page.evaluate("location.hash = '#run=converter-2&verdict=wrong'")
    expect(first).to_contain_text("converter-2-")
    expect(first).to_be_in_viewport()


def test_those_that_passed_a_case_leave_room_for_its_diagnosis(show):
    sound = [with_verdicts(report_of(Reference), f"sound-converter-{n}", *["pass"] * 3) for n in range(32)]
    page = show(*sound, report_of(Sloppy), address="#case=rows/to-columns", **screen(390))
    expect(page.locator("dd pre").first).to_be_in_viewport(ratio=1)
    page.get_by_text("32 others passed it").click()
    expect(page.locator(".choices .chip:visible")).to_have_count(33)


def test_the_link_to_all_cases_clears_the_filters(show):
    page = show(*crowd()[:2], address="#verdict=wrong")
    page.locator("header a").click()
    expect(page.locator("[name=verdict]")).to_have_value("")


def test_a_case_that_the_reports_lack_is_said_in_view(show):
    expect(show(*crowd(), address="#case=no/such", **screen(390)).locator("#unknown")).to_be_in_viewport()


def test_a_total_leads_to_its_cases(show):
    page = show(*crowd()[:2])
    page.locator("#grades .total").last.click()
    expect(page.locator("#count")).to_contain_text(f"{3 * len(MODELS)} of {6 * len(MODELS)} cases")


def test_a_plain_model_can_be_picked_without_its_variants(show):
    page = show(converter("one", "pass"), model_report())
    for label, count in (("llama", 3), ("llama alone", 1)):
        page.select_option("[name=model]", label=label)
        expect(page.locator(".case")).to_have_count(count)


def test_declining_a_case_is_no_disagreement(show):
    report = report_of(Reference)
    page = show(
        report, with_verdicts(report, "other", "unsupported", "pass", "wrong"), address="#verdict=differs"
    )
    expect(page.locator(".case")).to_have_text(["padded/vocabulary"])


def deep_failure():
    report = converter("one", "wrong")
    wrong = [f"model.layers.{n}.{name}.weight" for n, name in ((10, "mlp.up_proj"), (11, "mlp.down_proj"))]
    result = report["results"][0] | {"case": "swept/deep", "model": "llama-deep", "wrong_tensors": wrong}
    return report | {"results": [*report["results"], result]}


def test_search_finds_every_wrong_tensor(show):
    page = show(deep_failure(), address="#search=layers.11.mlp.down_proj")
    expect(page.locator(".case")).to_have_text(["swept/deep"])


def test_search_finds_a_resharded_tensor_that_the_message_leaves_out(show):
    report = report_of(Sloppy)
    report["results"][0]["message"] = "many tensors are wrong"
    expect(show(report, address="#search=rank1/w+many").locator(".case")).to_have_text(["rows/to-columns"])


def test_a_pictures_first_mark_starts_in_view(show):
    page = show(deep_failure(), address="#case=swept/deep", **screen(390))
    expect(page.locator(".model table .marked").first).to_be_in_viewport()


@pytest.mark.parametrize("width", [1280, 390])
def test_architectures_that_are_not_built_in_get_no_column_and_failures_stay_in_view(show, width):
    report = converter("port", "pass", models=[*MODELS, *(f"model-{n:03}" for n in range(180))])
    report["results"][-1]["verdict"] = "wrong"
    changed = {"case": "swept/changed", "grade": "settings", "verdict": "wrong"}
    report["results"].append(report["results"][0] | changed)
    page = show(report, **screen(width))
    assert page.locator(".scroll").first.evaluate("box => box.scrollWidth - box.clientWidth") == 0
    expect(page.locator(".other:visible")).to_have_text(["model-179 wrong"])
    page.get_by_text("179 more right").click()
    expect(page.locator(".other:visible")).to_have_count(180)
    page.get_by_text("≈1 setting").click()
    expect(page.locator(".case")).to_have_text(["swept/changed"])
