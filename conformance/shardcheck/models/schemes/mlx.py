"""The schemes of mlx-lm."""

import re
from dataclasses import replace

from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.target import FLOATS, FP8, ROWS, Target, one_of
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import EXPONENT

_EXPERT = re.compile(r"\.experts\.\d+\.(\w+)")


def mlx_scheme(config: Config, weight: Target) -> Scheme:
    own = config.get(in_mlx(weight.module))
    config = own if isinstance(own, dict) else config
    mode, bits = (
        one_of(config, "mode", "affine", "mxfp4", "nvfp4", "mxfp8"),
        one_of(config, "bits", 4, 2, 3, 5, 6, 8),
    )
    one_of(config, "global_scale", False)
    block = weight.block(1, config.get("group_size", 64))
    codes = Companion("{name}", "uint32", (ROWS, weight.packed(1, bits)))
    scales = weight.grid("{module}.scales", weight.dtype if mode == "affine" else "uint8", block)
    if mode == "affine":
        offsets = replace(scales, pattern="{module}.biases")
        return Scheme(
            f"mlx-{bits}bit", codes, scales, numbers="uint", bits=bits, block=block, offsets=offsets
        )
    scale_bytes = FP8 if mode == "nvfp4" else EXPONENT
    return Scheme(
        f"mlx-{mode}", codes, scales, numbers=FLOATS[bits], bits=bits, block=block, scale_bytes=scale_bytes
    )


def in_mlx(name: str) -> str:
    """The name that mlx-lm has for a module or a tensor. It stacks the experts."""
    names = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
    return _EXPERT.sub(lambda found: f".switch_mlp.{names.get(found[1], found[1])}", name)
