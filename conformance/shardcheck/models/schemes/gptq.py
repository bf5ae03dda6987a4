"""The schemes of GPTQ, AWQ and AutoRound, which pack their codes and zero points into words."""

import math
import re

from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.target import COLUMNS, ROWS, Target, named, one_of
from shardcheck.tensors.companions import Companion, Tied


def gptq_scheme(config: Config, weight: Target) -> Scheme:
    for pattern, changes in (config.get("dynamic") or {}).items():
        if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), weight.module):
            config = {**config, **changes}
            break
    bits = one_of(config, "bits", 4, 2, 3, 8)
    packing = one_of(config, "checkpoint_format", "gptq", "gptq_v2")
    block = weight.block(1, config["group_size"])
    groups = Tied(1, block[1])
    return Scheme(
        named("gptq", bits),
        Companion("{module}.qweight", "int32", (weight.packed(1, bits), ROWS)),
        Companion("{module}.scales", weight.dtype, (groups, ROWS)),
        Companion("{module}.qzeros", "int32", (groups, weight.packed(0, bits))),
        groups=Companion("{module}.g_idx", "int32", (COLUMNS,), shapes_value=bool(config.get("desc_act"))),
        numbers="uint",
        bits=bits,
        block=block,
        layout="gptq",
        zero_bias=int(packing == "gptq"),
    )


def awq_scheme(config: Config, weight: Target) -> Scheme:
    packing = one_of({"version": (config.get("version") or "gemm").lower()}, "version", "gemm", "gemv")
    bits = one_of(config, "bits", *((4, 5, 6, 7) if packing == "gemm" else (4,)))
    block = weight.block(1, config["group_size"])
    groups, outputs = Tied(1, block[1]), weight.packed(0, bits)
    axes: list[tuple[Tied | int, ...]] = [(COLUMNS, outputs), (groups, ROWS), (groups, outputs)]
    if packing == "gemv":
        # Its kernel reads the zero points of 1024 inputs at a time.
        step = max(128 // block[1], 1)
        words = math.ceil(weight.shape[1] / (8 * step * block[1])) * step
        axes = [(ROWS, Tied(1, 8)), (ROWS, 8 * words), (ROWS, words)]
    return Scheme(
        named("awq" if packing == "gemm" else "awq-gemv", bits),
        Companion("{module}.qweight", "int32", axes[0]),
        Companion("{module}.scales", weight.dtype, axes[1]),
        Companion("{module}.qzeros", "int32", axes[2]),
        numbers="uint",
        bits=bits,
        block=block,
        layout="awq" if packing == "gemm" else "gemv",
    )


def auto_round_scheme(config: Config, weight: Target) -> Scheme:
    """It packs as GPTQ or AWQ does."""
    config = {**config, **own_settings(config, weight.module)}
    one_of(config, "data_type", "int")
    packing = one_of(config, "packing_format", "auto_round:auto_gptq", "auto_round", "auto_round:auto_awq")
    if packing.endswith("awq"):
        return awq_scheme(config, weight)
    return gptq_scheme(
        {**config, "checkpoint_format": "gptq" if packing.endswith("gptq") else "gptq_v2"}, weight
    )


def own_settings(config: Config, module: str) -> Config:
    """What AutoRound's config says of this module, by its name or else by a regular expression."""
    listed = config.get("extra_config") or {}
    patterns = (key for key in listed if "*" in key and re.search(key, module))
    own = listed.get(module) or listed.get(next(patterns, None))
    return own if isinstance(own, dict) else {}
