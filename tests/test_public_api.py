"""Programs are written against these names. Add to them; never take one away."""

import importlib
import inspect
import re

import pytest

import shardcheck
from shardcheck.cli import build_app
from tests.helpers import CHECKOUT, python

NAMES = {
    "shardcheck": """
        Answer Fragment InputError ModelRequest Refusal Request Target Unsupported check read_output refusing
    """,
    "shardcheck.extending": """
        Architecture Conventions Model NORMS add_architecture add_form attention decoder experts gated_mlp
        module only_if tensor tiny under views
    """,
    "shardcheck.strategies": "layouts recipes",
    "shardcheck.reference": "manifest_digest reshard",
    "shardcheck.reference.transforms": "Box Entry Planner Sharded answer_plan output_tensors read_statements",
    "shardcheck.reference.tokens": "Block TokenBlocks",
    "shardcheck.reference.adapters": """
        Artifact ArtifactManifest ArtifactPair ArtifactSizes Conditioning FileIdentity Fingerprints LlamaBase
        LoraAdapter LoraModule PairDiagnostics PeftAdapter PeftConfig TensorEntry convert_to_gguf
        load_artifact load_conditioning load_gguf load_pair load_peft merge_adapter merge_peft
        save_conditioning
    """,
}
REQUEST_METHODS = {
    "answer": "produced padding",
    "load": "fragment",
    "read_source": "sees",
    "state_dict": "rank padding",
    "write_dcp": "folder",
    "write_hf": "folder",
    "write_ranks": "name folder dtensors padding wrap",
    "write_zero": "folder",
}
COMMANDS = """
    capture diff digest features index init list mutants new recipe report reshard serve setup-llama-cpp show
    verify
"""
OPTIONS = """
    cases drops engine exact-codes fuzz grade head-multiple keep known-failures mapping max-ranks min-pass
    model no-preload output-dtype plugin profile reads refuses-interrupted
    report save seed select startup-timeout timeout
    unsupported write-known-failures write-mapping writes
"""


@pytest.mark.parametrize("name", NAMES)
def test_modules_offer_exactly_the_documented_names(name):
    module, documented = importlib.import_module(name), (CHECKOUT / "docs/reference/api.md").read_text()
    assert sorted(module.__all__) == NAMES[name].split()
    assert [
        each for each in module.__all__ if not hasattr(module, each) or f"`{each}`" not in documented
    ] == []


def test_arguments_keep_their_names():
    methods = inspect.getmembers(shardcheck.Request, inspect.isfunction)
    found = {
        name: " ".join(list(inspect.signature(f).parameters)[1:]) for name, f in methods if name[0] != "_"
    }
    assert found == REQUEST_METHODS
    arguments = " ".join(inspect.signature(shardcheck.check).parameters)
    assert (
        arguments == "function recipe tensors sizes output_dtype exact_codes model reads writes distributed"
        " drops engine mapping write_mapping"
    )


def test_commands():
    assert sorted(build_app().commands) == COMMANDS.split()


def test_pytest_options(tmp_path):
    offered = set(re.findall(r"^  --impl-([a-z-]+)", python("-m", "pytest", "-h", cwd=tmp_path).stdout, re.M))
    assert sorted(offered) == OPTIONS.split()
