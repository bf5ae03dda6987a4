"""Lightning's way from a ZeRO folder to a checkpoint that `load_from_checkpoint` takes."""

from importlib.metadata import version
from typing import Any

import torch
from lightning.pytorch.utilities.deepspeed import convert_zero_checkpoint_to_fp32_state_dict

from shardcheck.contract.errors import refusing
from shardcheck.kit.models import ModelRequest


class Lightning:
    version = version("lightning")
    reads, writes = ("zero2", "zero3"), "hf"
    output_dtype = "float32"
    # It is told nothing of the model, so it cannot know that a tensor is missing.
    grades = ("values", "integrity")

    def convert_model(self, request: ModelRequest) -> Any:
        file = request.output / "model.ckpt"
        with refusing(ValueError, OSError):
            convert_zero_checkpoint_to_fp32_state_dict(request.checkpoint, file)
        return torch.load(file, weights_only=False)["state_dict"]
