"""Each way of installing gives a package that works in an empty folder, away from the checkout."""

import json
import shutil
import subprocess
import sysconfig
import venv

import pytest

from shardcheck.corpus.discovery import load_corpus
from tests.helpers import CHECKOUT, python

SHIPPED = [
    "pyproject.toml",
    "README.md",
    ".gitignore",
    ".gitattributes",
    "conformance",
    "reference",
    "schemas",
    "cases",
]


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package(kind, source):
    if kind == "git":
        run("git", "init", "--quiet", cwd=source)
        run("git", "add", ".", cwd=source)
        run(
            "git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-qm", "t", cwd=source
        )
        return f"git+{source.as_uri()}"
    built = python("-m", "build", "--no-isolation", f"--{kind}", cwd=source)
    assert built.returncode == 0, built.stderr
    return next((source / "dist").iterdir())


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installed_package_runs_the_suite(tmp_path, kind):
    source, home, empty = tmp_path / "source", tmp_path / "venv", tmp_path / "empty"
    source.mkdir()
    empty.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, source / name)
    venv.create(home)
    # It borrows our dependencies. A path named in a .pth file has its own .pth files ignored,
    # so the checkout stays out of reach.
    next(home.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    interpreter = home / "bin/python"
    install = [
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--ignore-installed",
        "--no-compile",
    ]
    run(interpreter, "-m", "pip", *install, package(kind, source), cwd=empty)
    shutil.rmtree(source)

    where = run(interpreter, "-c", "from shardcheck.contract import data; print(data.CASES)", cwd=empty)
    assert where.startswith(str(home.resolve()))
    # The wheel runs it all. For the others, the digest shows that the whole corpus arrived.
    narrowing = [] if kind == "wheel" else ["--impl-select=even/*"]
    run(
        interpreter,
        "-m",
        "pytest",
        "--impl=reference",
        "--impl-exact-codes",
        "--impl-report=r.json",
        *narrowing,
        cwd=empty,
    )
    report = json.loads((empty / "r.json").read_text())
    assert report["corpus_digest"] == load_corpus().digest
    # With no mapping, nothing can pass under the target any.
    for result in report["results"]:
        assert result["verdict"] == ("unproven" if result.get("target_form") == "any" else "pass"), result
    run(home / "bin/shardcheck", "init", cwd=empty)
    run(home / "bin/shardcheck", "report", "r.json", "--out", "r.html", cwd=empty)
    assert (empty / "my_impl.py").exists() and (empty / "r.html").exists()
