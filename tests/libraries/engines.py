"""What the tests of each engine and its own converter share."""

import pytest

from tests.helpers import CHECKOUT, python, run_suite


def assert_sample_fails_only_as_is_known(impl, *models):
    options = [f"--impl-model={name}" for name in models]
    run = run_suite(f"--impl={impl}", *options, f"--impl-min-pass={len(models) - 1}", "--impl-timeout=120")
    assert run.status == 0, run.output
    assert any("known_failure" in result for result in run.results.values())


def findings_of(library):
    scripts = sorted((CHECKOUT / "findings").glob(f"{library}_*.py"))
    return pytest.mark.parametrize("script", scripts, ids=lambda script: script.stem)


def assert_shows_its_fault(script):
    done = python(script)
    assert (done.returncode, "actual" in done.stdout) == (1, True), done.stderr
