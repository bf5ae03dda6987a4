"""Converters of whole models, by each route that the docs gave before 0.2.0."""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import shardcheck


def merge(checkpoint, model, output):
    shutil.copytree(model, output, dirs_exist_ok=True)
    joined = Path(output, "joined.pt")
    dcp_to_torch_save(checkpoint, joined)
    state = torch.load(joined)
    joined.unlink()
    save_file(state.get("model", state), Path(output, "model.safetensors"), {"format": "pt"})


class Merger:
    reads, writes = "dcp", "hf"

    def convert_model(self, request: shardcheck.ModelRequest):
        assert (
            request.source_form.settings["world"] == request.source_ranks and "model_type" in request.config
        )
        with shardcheck.refusing(CheckpointException):
            merge(request.checkpoint, request.model, request.output)


class FirstRankOnly:
    version, reads, writes = "0.3", ("dcp",), "hf"

    def convert_model(self, request):
        return request.state_dict(0)


def speak_the_protocol():
    for message in map(json.loads, sys.stdin):
        if message["op"] == "hello":
            reply = {"protocol": 1, "name": "merger", "operations": ["convert_model"]}
            reply |= {"reads": "dcp", "writes": ["hf"]}
        else:
            root, output = Path(message["input"]), Path(message["output"], "merged")
            try:
                merge(root / "checkpoint", root / "model", output)
                reply = {"status": "ok", "facts": {"path": str(output)}}
            except CheckpointException:
                reply = {"status": "refused", "message": "a rank is missing"}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    merge(*sys.argv[1:]) if sys.argv[1:] else speak_the_protocol()
