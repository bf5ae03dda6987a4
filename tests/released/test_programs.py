"""Programs, files and command lines as they were written for the first release.

Add to them. Edit one only by an upgrade step that CHANGELOG.md gives.
"""

import json
import shlex
import sys

import pytest

from tests.helpers import cli, python, run_suite

# What `shardcheck init` wrote.
STARTER = """
import torch
import shardcheck

class MyLoader:
    version = "0.1"
    features = ("bfloat16", "float16", "uneven", "inner_cut", "tiles", "replicas", "target_sharded")
    grades = ("values",)

    def reshard(self, request: shardcheck.Request):
        whole = {}
        for fragment in request.fragments:
            stored = request.load(fragment)
            tensor = whole.setdefault(fragment.logical_tensor_id, stored.new_zeros(fragment.global_shape))
            tensor[fragment.box.slices] = stored
        return {t.payload_key: whole[t.logical_tensor_id][t.box.slices] for t in request.targets}
"""
# `feature` and `block` are its own.
CONVERTER = """
import shardcheck
from neighbour import join

class Converter:
    name, version, grades, output_dtype = "mine", "0.3", ("values",), "float16"
    statements = "w^T -> kernel"
    feature = True

    def block(self): ...

    def reshard(self, request):
        whole = join([request.state_dict(rank)["w"] for rank in range(2)])
        return shardcheck.Answer(tensors=request.answer({"kernel": whole.T.half()}))
"""
ON_RANKS = """
import torch, torch.distributed as dist

class Gather:
    distributed, grades = True, ("values",)

    def reshard(self, request):
        (mine,) = (f for f in request.fragments if f.rank == request.rank)
        pieces = [torch.empty(mine.local_shape) for _ in range(request.world_size)]
        dist.all_gather(pieces, request.load(mine))
        return {t.payload_key: torch.cat(pieces) for t in request.targets if t.rank == request.rank}
"""
# It joins rows, and checks nothing.
PROGRAM = """
import json, sys
from pathlib import Path
import numpy as np
from safetensors.numpy import load_file, save_file

for line in sys.stdin:
    message = json.loads(line)
    if message["op"] == "hello":
        assert message["protocol"] == 1
        reply = {"protocol": 1, "name": "rows", "version": "0.3", "operations": ["reshard"]}
        reply |= {"its_own": 0}
    else:
        root = Path(message["input"])
        request = json.loads((root / "request.json").read_text())
        fragments = sorted(request["fragments"], key=lambda f: f["element_offset"])
        rows = [load_file(root / f["payload_file"])[f["payload_key"]] for f in fragments]
        answer = {t["payload_key"]: np.concatenate(rows) for t in request["targets"]}
        save_file(answer, Path(message["output"], "result.safetensors"))
        reply = {"status": "ok"}
    print(json.dumps(reply), flush=True)
"""
RECIPE = """
purpose = "Rows are joined."
family = "mine"
name = "rows"
tensors = {w = [4, 3]}
source = {mesh = {tp = 2}, shard = [{match = "*", dims = {tp = 0}}]}
defect = {kind = "flip_bit", fragment = "w@1"}
"""
KNOWN = """
[[failure]]
case = "mine/rows-flip-bit"
verdict = "accepted"
reason = "It checks no hash."
versions = "<0.4"
"""
ROWS = "cmd:" + shlex.join([sys.executable, "rows.py"])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    files = {
        "my_impl.py": STARTER,
        "pkg/__init__.py": "raise ImportError('a file was run as a script, without its package')",
        "pkg/neighbour.py": "from torch import cat as join",
        "pkg/converter.py": CONVERTER,
        "on_ranks.py": ON_RANKS,
        "rows.py": PROGRAM,
        "rows.toml": RECIPE,
        "known.toml": KNOWN,
    }
    (folder / "pkg").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    assert cli("new", "rows.toml", "--out", "cases", cwd=folder).returncode == 0
    return folder


def test_the_starter_passes_every_built_in_case_that_it_gets(project):
    run = run_suite("--impl=my_impl:MyLoader", "--impl-min-pass=100", "-q", cwd=project)
    assert (run.status, set(run.verdicts.values())) == (0, {"pass", "unsupported"})


@pytest.mark.parametrize("spec", ["pkg/converter.py:Converter", "on_ranks.py:Gather"])
def test_classes(project, spec):
    run = run_suite(f"--impl={spec}", "--impl-cases=cases", cwd=project)
    assert (run.status, run.verdicts) == (0, {"mine/rows": "pass", "mine/rows-flip-bit": "unsupported"})


def test_a_protocol_program_with_its_known_failures_and_every_option(project):
    options = """
        --impl-cases cases --impl-select mine/* --impl-known-failures known.toml --impl-min-pass 1
        --impl-write-known-failures=new.toml --impl-exact-codes --impl-timeout 20 --impl-startup-timeout=60
        --impl-max-ranks=2 --impl-keep kept --impl-fuzz=0 --impl-seed 3
    """
    run = run_suite("--shardcheck-impl", ROWS, *options.split(), cwd=project)
    assert (run.status, run.verdicts) == (0, {"mine/rows": "pass", "mine/rows-flip-bit": "accepted"})
    assert run.report["implementation"].items() >= {"name": "rows", "version": "0.3", "spec": ROWS}.items()
    assert 'reason = "It checks no hash."' in (project / "new.toml").read_text()
    assert (project / "kept/mine/rows-flip-bit/input/request.json").exists()


def test_settings_in_addopts_serve_runs_with_and_without_impl(project, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --impl-timeout 20 --impl-grade=values")
    (tmp_path / "test_host.py").write_text("def test_host(): pass")
    assert python("-m", "pytest", cwd=tmp_path).returncode == 0
    run = run_suite("--impl", ROWS, "--impl-cases=cases", "-c", tmp_path / "pytest.ini", cwd=project)
    assert (run.status, run.verdicts) == (0, {"mine/rows": "pass"})


def test_serve_greets_as_it_did(project):
    done = cli("serve", "on_ranks.py:Gather", input='{"op": "hello", "protocol": 1}\n', cwd=project)
    greeting = {"protocol": 1, "name": "Gather", "operations": ["reshard"], "distributed": True}
    assert greeting.items() <= json.loads(done.stdout).items()
