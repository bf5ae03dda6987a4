import shlex
import sys

import pytest

from shardcheck.authoring.freezing import freeze
from shardcheck.authoring.recipes import parse_recipe
from tests.helpers import CHECKOUT, run_suite

# It starts at once, and with its grades taken away it accepts what it does not check.
STDLIB = (CHECKOUT / "examples/stdlib_impl.py").read_text().replace('"grades"', '"ignored"')
SOURCE = {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]}
RECIPES = [
    {"name": "even", "tensors": {"w": [4, 3]}, "defect": {"kind": "flip_bit", "fragment": "w@1"}},
    {"name": "odd", "tensors": {"w": [5, 3]}, "defect": {"kind": "duplicate_fragment", "fragment": "w@1"}},
]


@pytest.fixture
def project(tmp_path):
    """A folder with four cases and a program that passes all but mine/odd-duplicate-fragment."""
    folder = tmp_path / "café project"
    recipes = [{"purpose": "A test.", "family": "mine", "source": SOURCE, **recipe} for recipe in RECIPES]
    freeze([parse_recipe(recipe) for recipe in recipes], folder / "my cases")
    (folder / "impl.py").write_text(STDLIB)
    return folder


@pytest.fixture
def suite(project):
    def run(*arguments, flag="--impl", env=None):
        command = shlex.join([sys.executable, "impl.py"])
        return run_suite(f"{flag}=cmd:{command}", "--impl-cases=my cases", *arguments, cwd=project, env=env)

    return run
