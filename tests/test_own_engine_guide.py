"""Does what the guide to engines says, and looks for the output that it shows."""

import os
import re
import shutil
import subprocess
import sysconfig

from tests.helpers import CHECKOUT


def test_the_guide_goes_from_an_engine_to_a_verdict_and_then_to_a_green_test(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (CHECKOUT / "docs/guides/own-engine.md").read_text(), re.S)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + environment["PATH"]
    engine = shutil.copy(CHECKOUT / "examples/tiny_engine.py", tmp_path / "tiny_engine.py")
    names, runs = iter(["port.py", "test_port.py"]), []
    for kind, text in blocks:
        if kind == "python":
            (tmp_path / next(names)).write_text(text)
        elif kind == "diff":
            old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", text, re.M)) for sign in "-+")
            engine.write_text(engine.read_text().replace(old, new))
        elif kind == "sh":
            command = ["sh", "-ec", text]
            runs.append(
                subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            )
        else:
            missing = [line for line in text.splitlines() if line != "..." and line not in runs[-1].stdout]
            assert missing == [], runs[-1].stdout + runs[-1].stderr
    assert [run.returncode for run in runs] == [1, 0], runs[-1].stdout
    assert len("".join(text for _, text in blocks[:2]).splitlines()) <= 10
