"""Does what the README and the tutorial say, and looks for the output that they show."""

import os
import re
import subprocess
import sysconfig

from tests.helpers import CHECKOUT

FILES = {"python": "merge.py", "ini": "merge.args"}


def shell(text, folder):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + environment["PATH"]
    return subprocess.run(["sh", "-ec", text], cwd=folder, env=environment, capture_output=True, text=True)


def test_the_readmes_first_run_shows_a_failure_and_its_cause():
    commands, shown = re.findall(r"```\w+\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)[:2]
    # Its first line makes the environment that this test runs in.
    run = shell(commands.partition("\n")[2], CHECKOUT)
    assert run.returncode == 1
    assert [part for part in re.split(r"\n|\.\.\. ", shown) if part not in run.stdout] == [], run.stdout


def test_the_tutorial_ends_in_a_green_run(tmp_path):
    page = CHECKOUT / "docs/guides/tutorial.md"
    script, runs = tmp_path / FILES["python"], []
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if kind in FILES:
            (tmp_path / FILES[kind]).write_text(text)
        elif kind == "diff":
            old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", text, re.M)) for sign in "-+")
            assert old in script.read_text()
            script.write_text(script.read_text().replace(old, new))
        elif kind == "sh":
            runs.append(shell(text, tmp_path))
        else:
            shown = [line for line in text.splitlines() if line != "..."]
            assert [line for line in shown if line not in runs[-1].stdout] == [], (
                runs[-1].stdout + runs[-1].stderr
            )
    assert [run.returncode for run in runs] == [1, 1, 0]
    assert not any("\\n" in run.stdout for run in runs)
    assert (tmp_path / "report.html").exists()
