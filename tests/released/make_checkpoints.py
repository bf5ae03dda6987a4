"""Writes `checkpoints/`. Run it in this folder, with the Python of release 0.1.0."""

import json
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

LAYOUT = """mesh = { tp = 2, dp = 2 }
shard = [{ match = "*.w", dims = { tp = 1 }, pad_to = 2 }]
"""


def shardcheck(*arguments):
    command = [sys.executable, "-m", "shardcheck", *arguments]
    return subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    root = Path("checkpoints")
    (root / "hub/2_Dense").mkdir(parents=True)
    tensors = {"w": torch.arange(15.0).reshape(3, 5), "b": torch.tensor([0.5, -0.0]).bfloat16()}
    dcp.save(
        {"model": tensors, "lr": 0.25}, storage_writer=dcp.FileSystemWriter(root / "source"), no_dist=True
    )
    (root / "source/config.json").write_text(json.dumps({"hidden_size": 5}))
    (root / "layout.toml").write_text(LAYOUT)
    (root / "map.txt").write_text("model.w^T -> w\n")
    for to in ("shardcheck", "dcp", "hf"):
        summary = shardcheck("reshard", "source", to, "--to", to, "--layout", "layout.toml", "--json")
        (root / f"{to}.summary.json").write_text(summary)
        (root / f"{to}.digest.json").write_text(shardcheck("digest", to, "--json"))
    shardcheck("reshard", "source", "mapped", "--to", "hf", "--statements", "map.txt")
    (root / "mapped.diff.json").write_text(shardcheck("diff", "source", "mapped", "--json"))
    # A folder of several parts, of which that release read the first two as one.
    save_file(tensors, root / "hub/model.safetensors")
    save_file({"head": torch.ones(2)}, root / "hub/model_1.safetensors")
    save_file({"linear": torch.ones(3)}, root / "hub/2_Dense/model.safetensors")
    (root / "hub/tf_model.h5").write_text("not read")
    (root / "hub.digest.json").write_text(shardcheck("digest", "hub", "--json"))
