"""The schemes of bitsandbytes and torchao, which quantise a model as it is loaded."""

import math
import re
from functools import partial

from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.target import FP8, ROWS, Target, one_of, unknown
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import itemsize


def bitsandbytes_scheme(config: Config, weight: Target) -> Scheme:
    if not config.get("load_in_4bit"):
        codes, scales = (
            Companion.like(weight.shape, "{name}", "int8"),
            Companion("{module}.SCB", "float32", (ROWS,)),
        )
        record = Companion("{name}_format", "uint8", (), shapes_value=False)
        return Scheme("bnb-int8", codes, scales, record=record, block=weight.block(1, -1), full_scale=127)
    # FSDP needs the bytes to pose as floats.
    storage = one_of(config, "bnb_4bit_quant_storage", "uint8", "bfloat16", "float16", "float32")
    numbers, size = one_of(config, "bnb_4bit_quant_type", "fp4", "nf4"), math.prod(weight.shape)
    state = f"{{name}}.quant_state.bitsandbytes__{numbers}"
    count, length = (
        (weight.find(name) or TensorInfo((1,), "")).shape[0] for name in ("{name}.absmax", state)
    )
    others = [Companion(state, "uint8", (length,)), Companion("{name}.quant_map", "float32", (16,))]
    # Each weight says this of itself, whatever the config does.
    if is_nested := weight.find("{name}.nested_absmax"):
        others.append(Companion("{name}.nested_quant_map", "float32", (256,)))
        others.append(Companion("{name}.nested_absmax", "float32", (-(-count // 256),)))
    return Scheme(
        f"bnb-{numbers}",
        Companion("{name}", storage, (-(-size // (2 * itemsize(storage))), 1)),
        Companion("{name}.absmax", "uint8" if is_nested else "float32", (count,)),
        numbers=numbers,
        bits=4,
        block=(1, 2 ** round(math.log2(size / count))),
        layout="bitsandbytes",
        others=tuple(others),
    )


def torchao_scheme(config: Config, weight: Target) -> Scheme:
    """It keeps a weight's settings with the weight, so they are read from its tensors."""
    codes, scales, zeros = (f"{{module}}._weight_{part}" for part in ("qdata", "scale", "zero_point"))
    found = weight.find(codes) or TensorInfo(weight.shape, "int8")
    if found.shape != weight.shape or found.dtype not in ("int8", FP8):
        raise unknown(f"torchao's packing of {weight.name}; only unpacked int8 and float8 codes are read")
    counts = (1, 1, *(weight.find(scales) or TensorInfo((), "")).shape)[-2:]
    block = weight.block(*(-(-size // count) for size, count in zip(weight.shape, counts, strict=False)))
    # Narrower codes are kept in int8 too, and only the config says so.
    bits = min(map(int, re.findall(r"'_data': 'int([1-8])'", str(config.get("quant_type")))), default=8)
    grid = weight.single if counts == (1, 1) else partial(weight.grid, block=block)
    return Scheme(
        "torchao-fp8" if found.dtype == FP8 else f"torchao-int{bits}",
        Companion.like(weight.shape, codes, found.dtype),
        grid(scales, "float32"),
        grid(zeros, points.dtype) if (points := weight.find(zeros)) else None,
        numbers=FP8 if found.dtype == FP8 else "int",
        bits=8 if found.dtype == FP8 else bits,
        block=block,
    )
