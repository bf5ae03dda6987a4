"""The schemes of ModelOpt's exports."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.floats import fp8_scheme
from shardcheck.models.schemes.target import COLUMNS, FLOATS, FP8, ROWS, Target, one_of
from shardcheck.tensors.companions import Companion, Tied


def modelopt_scheme(config: Config, weight: Target) -> Scheme:
    config = (config.get("quantized_layers") or {}).get(weight.module, config)
    scheme = _MODELOPT[one_of(config, "quant_algo", *_MODELOPT)](config.get("group_size"), weight)
    # Its AWQ and SmoothQuant store the factors that they cannot move into a neighbour.
    factors = Companion("{module}.pre_quant_scale", weight.dtype, (COLUMNS,))
    return replace(scheme, input_factors=factors) if weight.find(factors.pattern) else scheme


def _by_channel(numbers: str, group: int | None, weight: Target) -> Scheme:
    block, dtype = weight.block(1, -1), FP8 if numbers == FP8 else "int8"
    codes, scales = (
        Companion.like(weight.shape, "{name}", dtype),
        weight.grid("{name}_scale", "float32", block),
    )
    return Scheme(
        f"{'fp8' if numbers == FP8 else dtype}-channel", codes, scales, numbers=numbers, block=block
    )


def _by_block(group: int | None, weight: Target) -> Scheme:
    scheme = fp8_scheme({"weight_block_size": [group or 128] * 2}, weight)
    rows, columns = scheme.scales.axes
    found = weight.find("{name}_scale")
    axes = (rows, 1, columns, 1) if found and len(found.shape) == 4 else (rows, columns)
    return replace(scheme, scales=Companion("{name}_scale", "float32", axes))


def _in_pairs(group: int | None, weight: Target) -> Scheme:
    codes, block = Companion("{name}", "uint8", (Tied(0, 2), COLUMNS)), weight.block(1, group or 128)
    scales = weight.grid("{name}_scale", "float32", block)
    # W4A8's kernel passes the weight through FP8 with this scale, and takes it out again.
    record = replace(weight.single("{name}_scale_2", "float32"), shapes_value=False)
    return Scheme("modelopt-int4", codes, scales, record=record, bits=4, block=block, layout="pairs")


def _microscaled(kind: str, group: int | None, weight: Target) -> Scheme:
    bits, block = int(kind[-1]), weight.block(1, group or (16 if kind == "nvfp4" else 32))
    codes = Companion("{name}", FP8 if bits == 8 else "uint8", (ROWS, Tied(1, 8 // bits)))
    scales = weight.grid("{name}_scale", FP8 if kind == "nvfp4" else "uint8", block)
    overall = weight.single("{name}_scale_2", "float32") if kind == "nvfp4" else None
    return Scheme(kind, codes, scales, numbers=FLOATS[bits], bits=bits, block=block, multiplier=overall)


_MODELOPT: dict[str, Callable[[int | None, Target], Scheme]] = {
    "FP8": lambda group, weight: fp8_scheme({}, weight),
    "FP8_PER_CHANNEL_PER_TOKEN": partial(_by_channel, FP8),
    "FP8_PB_WO": _by_block,
    **dict.fromkeys(("W8A16", "W8A8_SQ_PER_CHANNEL"), partial(_by_channel, "int")),
    **dict.fromkeys(("W4A16_AWQ", "W4A8_AWQ"), _in_pairs),
    **dict.fromkeys(("NVFP4", "W4A16_NVFP4", "NVFP4_AWQ", "W4A8_NVFP4_FP8"), partial(_microscaled, "nvfp4")),
    **dict.fromkeys(("MXFP4", "W4A8_MXFP4_FP8"), partial(_microscaled, "mxfp4")),
    "MXFP8": partial(_microscaled, "mxfp8"),
}
