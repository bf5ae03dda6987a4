"""Does what the tutorial says, and looks for the output that it shows."""

import os
import re
import subprocess
import sysconfig

from tests.helpers import CHECKOUT

FILES = {"python": "merge.py", "ini": "merge.args"}


def test_the_tutorial_ends_in_a_green_run(tmp_path):
    page = CHECKOUT / "docs/guides/tutorial.md"
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + environment["PATH"]
    script, runs = tmp_path / FILES["python"], []
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if kind in FILES:
            (tmp_path / FILES[kind]).write_text(text)
        elif kind == "diff":
            old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", text, re.M)) for sign in "-+")
            assert old in script.read_text()
            script.write_text(script.read_text().replace(old, new))
        elif kind == "sh":
            command = ["sh", "-ec", text]
            runs.append(
                subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            )
        else:
            shown = [line for line in text.splitlines() if line != "..."]
            assert [line for line in shown if line not in runs[-1].stdout] == [], (
                runs[-1].stdout + runs[-1].stderr
            )
    assert [run.returncode for run in runs] == [1, 1, 0]
    assert not any("\\n" in run.stdout for run in runs)
    assert (tmp_path / "report.html").exists()
