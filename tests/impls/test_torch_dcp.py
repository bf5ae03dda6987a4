"""The suite against PyTorch's own checkpoint code. Its known failures apply strictly."""

import ast
from functools import cache

import pytest

from shardcheck.impls import dcp_to_torch_save
from tests.helpers import CHECKOUT, run_suite

MIN_PASS = {"torch-dcp": 300, "torch-dcp-hf": 250, "dcp-to-torch-save": 30}


@cache
def run(name):
    return run_suite(f"--impl={name}", f"--impl-min-pass={MIN_PASS[name]}", "-q")


def valid_verdicts(name):
    return [result["verdict"] for result in run(name).results.values() if result["grade"] == "values"]


@pytest.mark.parametrize("name", MIN_PASS)
def test_every_failure_is_known(name):
    assert run(name).status == 0, run(name).output


def test_dcp_moves_values_rightly_but_accepts_damaged_bytes():
    assert valid_verdicts("torch-dcp").count("pass") >= 250
    assert "wrong" not in valid_verdicts("torch-dcp")
    assert run("torch-dcp").verdicts["integrity/rows-flipped-bit"] == "accepted"
    assert run("torch-dcp").verdicts["integrity/rows-truncated"] == "pass"


def test_consolidation_zeroes_a_scalar():
    result = run("torch-dcp-hf").results["even/scalar"]
    assert result["verdict"] == "wrong" and "got 0.0" in result["message"]


def test_dcp_to_torch_save_passes_every_valid_case_of_its_profile():
    verdicts = valid_verdicts("dcp-to-torch-save")
    assert len(verdicts) >= 20 and set(verdicts) == {"pass"}


def test_dcp_to_torch_save_is_short_and_uses_only_the_public_api():
    text = (CHECKOUT / dcp_to_torch_save.__file__).read_text()
    assert len(text.splitlines()) <= 25
    imported = [node.module for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
    assert not [module for module in imported if module.startswith("shardcheck") or "._" in module]
