"""Does what the README and the guides say, and looks for the output that they show.

A block's language says what to do with it: `sh` is run, `text` is part of the last run's output, `diff` edits
a file, and `python`, `ini` and `toml` are saved under the name just before them. Others only illustrate.
"""

import os
import re
import shutil
import subprocess
import sysconfig

from tests.helpers import CHECKOUT

BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.S | re.M)


def shell(text, folder):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + environment["PATH"]
    return subprocess.run(["sh", "-c", text], cwd=folder, env=environment, capture_output=True, text=True)


def assert_shows(run, shown):
    absent = [part for part in re.split(r"\n| ?\.\.\. ?", shown) if part not in run.stdout]
    assert absent == [], run.stdout + run.stderr


def edit(folder, diff):
    old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", diff, re.M)) for sign in "-+")
    [file] = [file for file in folder.glob("*.py") if old in file.read_text()]
    file.write_text(file.read_text().replace(old, new))


def follow(guide, folder):
    """The exit status of each block of commands."""
    page, runs = (CHECKOUT / "docs/guides" / guide).read_text(), []
    for example in re.findall(r"\(\.\./\.\./(examples/\S+)\)", page):
        shutil.copy(CHECKOUT / example, folder)
    for name, language, text in BLOCK.findall(page):
        if language in ("python", "ini", "toml"):
            (folder / name).write_text(text)
        elif language == "diff":
            edit(folder, text)
        elif language == "sh":
            runs.append(shell(text, folder))
            assert "\\n" not in runs[-1].stdout
        elif language == "text":
            assert_shows(runs[-1], text)
    return [run.returncode for run in runs]


def test_the_readmes_first_run_shows_a_failure_and_its_cause():
    commands, shown = (text for _, _, text in BLOCK.findall((CHECKOUT / "README.md").read_text())[:2])
    # Its first line makes the environment that this test runs in.
    run = shell(commands.partition("\n")[2], CHECKOUT)
    assert run.returncode == 1
    assert_shows(run, shown)


def test_a_converter_goes_from_three_faults_to_a_green_run(tmp_path):
    assert follow("testing-a-converter.md", tmp_path) == [1, 1, 0, 0]
    assert (tmp_path / "report.html").exists()


def test_a_port_goes_from_an_ignored_setting_to_a_mapping(tmp_path):
    assert follow("testing-a-port.md", tmp_path) == [1, 0, 0]


def test_a_conversion_is_rejected_and_its_export_is_proved(tmp_path):
    assert follow("proving-a-conversion.md", tmp_path) == [0, 1, 0, 1, 0]


def test_the_resharders_pass(tmp_path):
    assert follow("testing-a-resharder.md", tmp_path) == [0, 0]


def test_the_recipe_makes_cases_that_the_reference_passes(tmp_path):
    assert follow("adding-a-case.md", tmp_path) == [0]
