"""The report page in a real browser: `chromium` on PATH, or the one that SHARDCHECK_CHROMIUM names."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from shardcheck.corpus.discovery import load_corpus
from shardcheck.impls.reference import Reference
from shardcheck.report.page import render
from shardcheck.report.runs import load_runs
from tests.report import samples
from tests.report.samples import Idle, Sloppy, report_of

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("SHARDCHECK_CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or name it in SHARDCHECK_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET, "--disable-sync"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page of reports. Afterwards, it must have raised no error and fetched nothing."""
    corpus = load_corpus([samples.write_cases(tmp_path / "cases")])
    file, problems = tmp_path / "page.html", []

    def show(*reports, changes=False, address="", **options):
        reports = reports or map(report_of, (Reference, Sloppy, Idle))
        runs = load_runs(samples.write_reports(tmp_path, *reports))
        file.write_text(render(runs, corpus, changes), encoding="utf-8")
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(tmp_path.as_uri()) or problems.append(request.url),
        )
        page.set_default_timeout(15_000)
        page.goto(file.as_uri() + address)
        return page

    yield show
    for context in browser.contexts:
        context.close()
    assert not problems
