"""DeepSpeed's `zero_to_fp32.py`, the script that it copies into every ZeRO checkpoint."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import deepspeed
from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict

import shardcheck
from shardcheck.kit.models import ModelRequest


class ZeroToFp32:
    version = deepspeed.__version__
    output_dtype = "float32"
    reads, writes = ("zero2", "zero3"), "hf"

    def reshard(self, request: shardcheck.Request) -> Any:
        if request.statements:
            raise shardcheck.Unsupported("zero_to_fp32 has no transforms")
        return request.answer(_converted(request.write_zero(), request.output))

    def convert_model(self, request: ModelRequest) -> Path:
        return _converted(request.checkpoint, request.output)


def _converted(checkpoint: Path, output: Path) -> Path:
    with shardcheck.refusing(ValueError, OSError, RuntimeError, UnpicklingError):
        convert_zero_checkpoint_to_fp32_state_dict(checkpoint, output / "converted", max_shard_size=None)
    return output / "converted"
