"""XTuner's own merger of ZeRO folders, which `xtuner convert pth_to_hf` uses."""

import runpy
from importlib.metadata import distribution
from pathlib import Path

import torch

from shardcheck.contract.errors import refusing
from shardcheck.kit.models import ModelRequest

_XTUNER = distribution("xtuner")
# The file needs only DeepSpeed, while its package imports a whole trainer.
_MERGER = runpy.run_path(str(_XTUNER.locate_file("xtuner/utils/zero_to_any_dtype.py")))


class XTuner:
    name = "xtuner"
    version = _XTUNER.version
    reads, writes = ("zero2", "zero3"), "hf"
    output_dtype = "float32"
    # It is told nothing of the model, so it cannot know that a tensor is missing.
    grades = ("values", "integrity")

    def convert_model(self, request: ModelRequest) -> Path:
        file = request.output / "pytorch_model.bin"
        with refusing(ValueError, OSError):
            _MERGER["convert_zero_checkpoint_to_state_dict"](request.checkpoint, file, dtype=torch.float32)
        return file
