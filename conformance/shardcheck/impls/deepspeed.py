"""DeepSpeed's `zero_to_fp32.py`, the script that it copies into every ZeRO checkpoint."""

from pickle import UnpicklingError
from typing import Any

import deepspeed
from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict

import shardcheck


class ZeroToFp32:
    version = deepspeed.__version__
    output_dtype = "float32"

    def reshard(self, request: shardcheck.Request) -> Any:
        if request.statements:
            raise shardcheck.Unsupported("zero_to_fp32 has no transforms")
        checkpoint, converted = request.write_zero(), request.output / "converted"
        with shardcheck.refusing(ValueError, OSError, RuntimeError, UnpicklingError):
            convert_zero_checkpoint_to_fp32_state_dict(checkpoint, converted, max_shard_size=None)
        return request.answer(converted)
