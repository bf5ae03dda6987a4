"""Writes what `models/` holds beside its programs and recipes.

Run it in this folder, with the last code before 0.2.0 on PYTHONPATH, and with transformers installed.
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path("models")


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


if __name__ == "__main__":
    forms = "--source", "dcp:world=3", "--target", "hf"
    (ROOT / "own.toml").write_text(python("shardcheck", "recipe", "./gpt2", *forms))
    for recipe in ("merge.toml", "own.toml"):
        python("shardcheck", "new", recipe, "--out", "cases")
    run = "pytest", "-c", "/dev/null", "--rootdir=.", "-p", "no:cacheprovider", "--impl-cases=cases"
    files = "--impl-report=report.json", "--impl-write-known-failures=known.toml"
    python(*run, "--impl=converters.py:FirstRankOnly", *files, status=1)
