"""The suite inside a project that has hooks, options and settings of its own."""

import shlex

import pytest

from tests.helpers import python, run_suite

VALUES = {"mine/even": "pass", "mine/odd": "pass"}
OWN_OPTIONS = (
    "def pytest_addoption(parser):\n  parser.addoption('--impl')\n  parser.addoption('--impl-timeout')"
)


def write(project, files):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


def test_hooks_may_read_what_a_test_function_has(suite, project):
    hooks = """
import pytest
def read(item):
    assert "db" not in item.fixturenames and not item.funcargs and item.cls is item.instance is None
    return item.module.__name__, item.function.__name__, item.obj.__doc__, item.originalname, item.path.name
def pytest_itemcollected(item): read(item)
def pytest_runtest_setup(item): read(item)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if read(item) and item.name != "mine/odd"]
"""
    write(project, {"conftest.py": hooks})
    run = suite("--impl-grade=values")
    assert (run.status, run.verdicts) == (0, {"mine/even": "pass"})


def test_hooks_may_use_the_plugin_that_captures_logs(suite, project):
    hook = """
def pytest_runtest_setup(item):
    item.config.pluginmanager.get_plugin("logging-plugin").set_log_path("cases.log")
"""
    write(project, {"conftest.py": hook})
    run = suite("--impl-grade=values")
    assert (run.status, run.verdicts) == (0, VALUES)


def test_a_hook_that_cannot_take_our_items_gets_only_the_hosts(suite, project):
    hook = """
import pathlib, pytest
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.relative_to(pathlib.Path(__file__).parent).parts[0] == "slow":
            item.add_marker(pytest.mark.skip)
"""
    write(project, {"tests/conftest.py": hook, "tests/slow/test_it.py": "def test_it(): assert False"})
    run = suite("tests", "-k", "not flip and not duplicate")
    assert (run.status, run.verdicts) == (0, VALUES)
    assert "2 passed, 1 skipped, 2 deselected" in run.output
    write(project, {"tests/conftest.py": "def pytest_collection_modifyitems(): raise KeyError('its own')"})
    assert "its own" in suite().output


def test_a_nested_conftest_may_define_our_options(suite, project):
    write(project, {"src/deep/conftest.py": OWN_OPTIONS, "src/deep/test_it.py": "def test_it(): pass"})
    assert python("-m", "pytest", cwd=project).returncode == 0
    assert "3 passed" in suite("--impl-grade=values", "--impl-timeout=20", ".").output


def test_an_option_that_the_host_has_is_the_hosts_and_ours_has_a_long_name(suite, project):
    test = "def test_it(request): assert request.config.getoption('--impl-timeout') == 'long'"
    write(project, {"conftest.py": OWN_OPTIONS, "test_it.py": test})
    assert python("-m", "pytest", "--impl-timeout=long", cwd=project).returncode == 0
    run = suite("--shardcheck-timeout=20", flag="--shardcheck-impl")
    rerun = shlex.split(run.results["mine/odd"]["rerun"])
    assert "--shardcheck-timeout=20" in rerun
    assert run_suite(*rerun[1:], cwd=project).verdicts == {"mine/odd": "pass"}


def test_a_value_after_a_space_is_not_taken_for_a_folder_of_tests(suite, project):
    write(project, {"tests/conftest.py": "def pytest_addoption(parser): parser.addoption('--db')"})
    assert suite("--impl-cases", "my cases", "--impl-grade", "values", "--db=x").verdicts == VALUES


def test_paths_in_addopts_do_not_run_the_hosts_tests(suite, project):
    write(project, {"pytest.ini": "[pytest]\naddopts = tests", "tests/test_it.py": "def test_it(): pass"})
    write(project, {"more/test_more.py": "def test_more(): pass"})
    assert " 2 passed" in suite("--impl-grade=values", env={"PYTEST_ADDOPTS": "more"}).output
    assert " 3 passed" in suite("--impl-grade=values", "tests").output


@pytest.mark.parametrize("option", ["--impl-timeout=30", "--impl-exact-codes", "--shardcheck-keep=kept"])
def test_our_options_need_impl(tmp_path, option):
    done = python("-m", "pytest", option, cwd=tmp_path)
    assert done.returncode == 4
    assert f"{option.partition('=')[0]}: the --impl-* options need --impl=IMPL" in done.stderr


def test_a_hosts_flag_and_required_option_leave_our_other_names_free(suite, project):
    options = """
def pytest_addoption(parser):
    parser.addoption("--impl-keep", action="store_true")
    parser.addoption("--impl-seed", choices=["red"])
    parser.addoption("--db", required=True)
"""
    write(project, {"conftest.py": options})
    assert suite("--db=x", "--impl-keep", "--impl-seed=red", "--impl-grade", "values").verdicts == VALUES
