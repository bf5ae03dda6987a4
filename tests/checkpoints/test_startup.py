import torch

from tests.checkpoints import samples
from tests.helpers import python

PROGRAM = """
import sys
from shardcheck.cli import main

for command, status in ("digest a", 0), ("diff a a", 0), ("diff a b", 1), ("digest absent", 2):
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as exit:
        assert exit.code == status, command
heavy = {"torch", "ml_dtypes", "jsonschema", "rich.console", "gguf", "pydantic"}
heavy |= {"shardcheck.statements", "shardcheck.commands.reshard"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""


def test_small_safetensors_jobs_import_nothing_heavy(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        samples.save_single(tmp_path / name, {"w": torch.full((3,), value, dtype=torch.bfloat16)})
    done = python("-c", PROGRAM, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
