import codecs
import shlex
import shutil
from xml.etree import ElementTree

import pytest

from shardcheck.contract import schemas
from tests.helpers import python, run_suite

ACCEPTED = "mine/odd-duplicate-fragment"
ALL = {"mine/even": "pass", "mine/even-flip-bit": "pass", "mine/odd": "pass", ACCEPTED: "accepted"}


def listing(case=ACCEPTED, verdict="accepted", more=""):
    return f'[[failure]]\ncase = "{case}"\nverdict = "{verdict}"\nreason = "No overlap check."\n{more}\n'


def test_a_run_gives_a_table_a_report_and_a_rerun_command_that_works(suite, project):
    run = suite("--junitxml=junit.xml", "--impl-keep=kept")
    assert (run.status, run.verdicts) == (1, ALL)
    schemas.validate(run.report, "report", "the report")
    assert run.results[ACCEPTED]["codes"] == ["coverage_overlap"]
    assert ["mine", "2/2", "0/1", "1/1", "1", "accepted"] in [
        line.split() for line in run.output.splitlines()
    ]
    assert {case.get("name") for case in ElementTree.parse(project / "junit.xml").iter("testcase")} == set(
        ALL
    )
    assert (project / "kept" / ACCEPTED / "input/request.json").exists()
    (rerun,) = (
        line.removeprefix("rerun: ") for line in run.output.splitlines() if line.startswith("rerun: ")
    )
    assert run_suite(*shlex.split(rerun)[1:], cwd=project).verdicts == {ACCEPTED: "accepted"}
    assert suite("--lf").verdicts == {ACCEPTED: "accepted"}


@pytest.mark.parametrize(("ci", "arguments"), [("", []), ("true", []), ("true", ["-n", "1"]), ("", ["-vv"])])
def test_a_failure_is_explained_once_and_summed_up_in_one_line(suite, project, ci, arguments):
    run = suite("--junitxml=junit.xml", *arguments, env={"CI": ci, "COLUMNS": "200"})
    assert run.output.count("\nrerun: ") == 1
    assert f"\nFAILED shardcheck::{ACCEPTED} - accepted: " in run.output
    failure = ElementTree.parse(project / "junit.xml").find(".//failure")
    assert failure.get("message").startswith("accepted: ")
    assert "\nrerun: " in failure.text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-k", "flip"], ["mine/even-flip-bit"]),
        (["-m", "uneven and values"], ["mine/odd"]),
        (["--impl-grade=integrity"], ["mine/even-flip-bit"]),
        (["--impl-select=*/even", "--impl-select=*/odd"], ["mine/even", "mine/odd"]),
    ],
)
def test_selection(suite, arguments, expected):
    run = suite("--strict-markers", *arguments)
    assert (run.status, run.verdicts) == (0, dict.fromkeys(expected, "pass"))


def test_xdist_gives_the_same_report(suite):
    assert suite("-n", "2").report == suite().report


def test_exit_first_still_writes_the_report(suite, project):
    (project / "impl.py").write_text((project / "impl.py").read_text().replace("stored[slot] =", "_ ="))
    run = suite("-x")
    assert (run.status, run.verdicts) == (1, {"mine/even": "wrong"})
    assert (
        "rank0/w float32 [4, 3]: 12 of 12 elements differ, first at [0, 0]\nexpected 1.0, got 0.0"
        in run.output
    )


def test_known_failures_are_written_kept_and_strict(suite, project):
    known = project / "known.toml"
    assert suite("--impl-write-known-failures=known.toml").status == 1
    run = suite("--impl-known-failures=known.toml")
    assert (run.status, run.verdicts) == (0, ALL)
    known.write_bytes(codecs.BOM_UTF8 + listing().replace("\n", "\r\n").encode())
    suite("--impl-write-known-failures=known.toml", "-k", "even")
    assert "No overlap check." in known.read_text()
    known.write_text(listing() + listing("mine/odd", "wrong"))
    run = suite("--impl-known-failures=known.toml")
    assert run.status == 1
    assert "listed as a known failure (wrong), but the verdict is pass" in run.output


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (listing(verdict="crash"), 1),
        (listing(more='versions = ">=2"'), 1),
        (listing(more='versions = ">=1,<2"'), 0),
        (listing(more='versions = "new"'), 4),
        (listing() + listing("mine/gone"), 4),
        (listing() * 2, 4),
    ],
)
def test_known_failures_must_fit(suite, project, text, status):
    (project / "known.toml").write_text(text)
    assert suite("--impl-known-failures=known.toml").status == status


def test_what_it_prints_is_shown_under_s(suite, project):
    (project / "talker.py").write_text(
        "from shardcheck import reference\n"
        "class Talker:\n"
        "    grades = ('values')\n"
        "    def reshard(self, request):\n"
        "        print('here I am')\n"
        "        return reference.reshard(request)\n"
    )
    run = suite("--impl=talker.py:Talker", "-s")
    assert (run.status, run.output.count("here I am")) == (0, 2)


def test_too_few_passes_fail_the_run(suite):
    run = suite("--impl-grade=values", "--impl-min-pass=3")
    assert run.status == 1
    assert "2 cases passed, fewer than --impl-min-pass=3" in run.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--impl=refrence"], "did you mean 'reference'?"),
        (["--impl=no_such_module:X"], "No module named 'no_such_module'"),
        (["--impl=impl.py:Refusd"], "did you mean 'Refused'?"),
        (["--impl=impl.py:Refused"], "Refused offers no operation"),
        (["--impl=cmd:no-such-program"], "cannot run 'no-such-program'"),
        (["--impl=cmd:sleep 60", "--impl-startup-timeout=0.2"], "no answer within 0.2 s"),
        (["--impl-select=mine/evn"], "no case matches --impl-select=mine/evn; did you mean 'mine/even'?"),
        (["--impl-select=mine"], "did you mean 'mine/*'?"),
        (["--impl=impl.py"], "name the class too"),
        (["--impl=json:loads"], "loads is a function; name a class"),
        (["--impl-report=page.html"], "--impl-report writes JSON"),
        (["-k", "nothing"], "no case ran"),
        (["-k", "fuzz"], "needs --impl-fuzz=N"),
        (["--impl-profile=fsdp"], "the profiles are fsdp2, "),
        (["--impl-grade=value"], "the grades are values, settings, structure, integrity"),
        (["--impl-cases=nowhere"], "nowhere: no such folder"),
    ],
)
def test_a_usage_error_is_one_message(suite, arguments, message):
    run = suite(*arguments)
    assert run.status == 4
    assert run.output.count(message) == 1
    assert "Traceback" not in run.output


@pytest.mark.parametrize("name", ["case.json", "input/rank-00001.safetensors", "expected.safetensors"])
def test_a_damaged_case_is_not_blamed_on_the_implementation(suite, project, name):
    path = project / "my cases/mine/odd" / name
    path.write_bytes(path.read_bytes()[:-4])
    run = suite()
    assert (run.status, run.report) == (4, {})
    assert f"mine/odd/{name}" in run.output


def test_cases_survive_an_editor_on_windows(suite, project):
    for path in (project / "my cases").rglob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert suite().verdicts == ALL


def test_an_invalid_case_needs_its_twin(suite, project):
    shutil.rmtree(project / "my cases/mine/odd")
    run = suite()
    assert run.status == 4
    assert "there is no valid case 'mine/odd'" in run.output


def test_a_host_projects_tests_run_only_when_named_and_never_instead(suite, project):
    (project / "test_host.py").write_text("def test_host(): pass")
    assert "2 passed" in suite("--impl-grade=values").output
    assert "3 passed" in suite("--impl-grade=values", "test_host.py").output


def test_a_host_project_may_have_its_own_impl_option(suite, project):
    (project / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--impl')")
    (project / "test_host.py").write_text(
        "def test_host(request): assert request.config.option.impl == 'theirs'"
    )
    assert python("-m", "pytest", "--impl=theirs", cwd=project).returncode == 0
    run = suite(flag="--shardcheck-impl")
    assert run.verdicts == ALL
    assert "rerun: pytest '--shardcheck-impl=" in run.output


def test_without_impl_the_plugin_imports_nothing(tmp_path):
    (tmp_path / "test_host.py").write_text(
        "import sys\n"
        "def test_host():\n"
        "    ours = {name for name in sys.modules if name.startswith('shardcheck')}\n"
        "    assert ours == {'shardcheck', 'shardcheck.plugin'}\n"
        "    assert not {'torch', 'numpy', 'jsonschema'} & set(sys.modules)\n"
    )
    done = python(
        "-m", "pytest", "-p", "shardcheck.plugin", cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    assert done.returncode == 0, done.stdout


def test_pdb_opens_in_the_implementation(project):
    (project / "mine.py").write_text(
        "class Mine:\n  def reshard(self, request):\n    clue = 6 * 7\n    raise KeyError"
    )
    arguments = ["--impl=mine.py:Mine", "--impl-cases=my cases", "--impl-select=*/even", "--pdb"]
    assert "(Pdb) 42" in python("-m", "pytest", *arguments, cwd=project, input="p clue\nc\n").stdout


def test_an_entry_point_names_an_implementation(project):
    (project / "mine.py").write_text("class Mine:\n  def manifest(self, request): ...")
    (project / "mine-1.dist-info").mkdir()
    (project / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (project / "mine-1.dist-info/entry_points.txt").write_text("[shardcheck.impls]\nshiny = mine:Mine\n")
    run = run_suite("--impl=shiny", "--impl-cases=my cases", cwd=project, env={"PYTHONPATH": str(project)})
    assert run.report["implementation"]["name"] == "shiny"
    assert (run.status, set(run.verdicts.values())) == (1, {"unsupported"})
    assert "4  does not offer reshard" in run.output
