"""Reading a `quantization_config`: the scheme that each quantiser's config gives a weight."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from shardcheck.contract.errors import Refusal
from shardcheck.models.quantisation import QUANTIZATION_KEY, Scheme
from shardcheck.tensors.boxes import Shape, TensorInfo
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.dtypes import EXPONENT, itemsize

Config: TypeAlias = Mapping[str, Any]
FP8, FP6, FP4 = "float8_e4m3fn", "float6_e2m3fn", "float4_e2m1fn"
_FLOATS = {8: FP8, 6: FP6, 4: FP4}
_EXPERT = re.compile(r"\.experts\.\d+\.(\w+)")
_ROWS, _COLUMNS = Tied(0), Tied(1)


class Target(NamedTuple):
    """A weight that is quantised."""

    name: str
    shape: Shape
    dtype: str
    # The checkpoint's tensors. They settle only what no config says, such as whether one scale is [] or [1].
    stored: Mapping[str, TensorInfo]

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")

    def find(self, pattern: str) -> TensorInfo | None:
        return self.stored.get(Companion(pattern, "", ()).name(self.name))

    def block(self, rows: object, columns: object) -> tuple[int, int]:
        """-1 stands for the whole axis."""
        for size in (rows, columns):
            if type(size) is not int or (size < 1 and size != -1):
                raise _unknown(f"a block or group of {size!r}")
        assert isinstance(rows, int) and isinstance(columns, int)
        return self.shape[0] if rows == -1 else rows, self.shape[1] if columns == -1 else columns

    def grid(self, pattern: str, dtype: str, block: tuple[int, int]) -> Companion:
        """One element for each block."""
        axes: tuple[Tied, ...] = Tied(0, block[0]), Tied(1, block[1])
        is_flat = (found := self.find(pattern)) and len(found.shape) == 1 and block[1] == self.shape[1]
        return Companion(pattern, dtype, axes[:1] if is_flat else axes)

    def single(self, pattern: str, dtype: str, shape: Shape = ()) -> Companion:
        found = self.find(pattern)
        return Companion(pattern, dtype, found.shape if found and math.prod(found.shape) == 1 else shape)

    def packed(self, axis: int, bits: int, word: int = 32) -> Tied | int:
        """The axis of words that holds this axis of codes."""
        return -(-self.shape[axis] * bits // word) if word % bits else Tied(axis, word // bits)


def method_of(config: Config) -> object:
    return config.get("quant_method", "mlx" if {"bits", "group_size"} <= config.keys() else None)


def scheme_of(config: Config, target: Target) -> Scheme:
    """Raises a `Refusal` that names what is unknown."""
    method = method_of(config)
    if not isinstance(method, str) or method not in _METHODS:
        raise _unknown(f"the method {method!r}; the methods are {', '.join(_METHODS)}")
    if len(target.shape) != (3 if method == "mxfp4" else 2) and target.name:
        raise _unknown(f"how {method} stores {target.name}, which has {len(target.shape)} axes")
    try:
        return _METHODS[method](config, target)
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError, re.error) as error:
        raise _unknown(f"this {method} config ({type(error).__name__}: {error})") from error


def turned_scheme_of(config: Config, target: Target) -> Scheme:
    """For GPT-2's Conv1D, which is [inputs, outputs]. Quantisers store it as they would a linear layer."""

    def turned(part: Companion) -> Companion:
        return replace(
            part, axes=tuple(Tied(1 - a.axis, a.ratio) if isinstance(a, Tied) else a for a in part.axes)
        )

    scheme = scheme_of(config, target._replace(shape=target.shape[::-1]))
    parts: dict[str, Any] = {
        key: turned(part) for key, part in vars(scheme).items() if isinstance(part, Companion)
    }
    return replace(scheme, turned=True, **parts)


def _fp8(config: Config, weight: Target) -> Scheme:
    codes = Companion.like(weight.shape, "{name}", FP8)
    if not config.get("weight_block_size"):
        scale = weight.single("{name}_scale", "float32")
        return Scheme("fp8-tensor", codes, scale, numbers=FP8, block=weight.block(-1, -1))
    block, found = weight.block(*config["weight_block_size"]), weight.find("{name}_scale_inv")
    dtype = EXPONENT if found and found.dtype == EXPONENT else "float32"
    return Scheme("fp8-block", codes, weight.grid("{name}_scale_inv", dtype, block), numbers=FP8, block=block)


def _gptq(config: Config, weight: Target) -> Scheme:
    for pattern, changes in (config.get("dynamic") or {}).items():
        if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), weight.module):
            config = {**config, **changes}
            break
    bits = _one_of(config, "bits", 4, 2, 3, 8)
    packing = _one_of(config, "checkpoint_format", "gptq", "gptq_v2")
    block = weight.block(1, config["group_size"])
    groups = Tied(1, block[1])
    return Scheme(
        _named("gptq", bits),
        Companion("{module}.qweight", "int32", (weight.packed(1, bits), _ROWS)),
        Companion("{module}.scales", weight.dtype, (groups, _ROWS)),
        Companion("{module}.qzeros", "int32", (groups, weight.packed(0, bits))),
        groups=Companion("{module}.g_idx", "int32", (_COLUMNS,), shapes_value=bool(config.get("desc_act"))),
        numbers="uint",
        bits=bits,
        block=block,
        layout="gptq",
        zero_bias=int(packing == "gptq"),
    )


def _awq(config: Config, weight: Target) -> Scheme:
    packing = _one_of({"version": (config.get("version") or "gemm").lower()}, "version", "gemm", "gemv")
    bits = _one_of(config, "bits", *((4, 5, 6, 7) if packing == "gemm" else (4,)))
    block = weight.block(1, config["group_size"])
    groups, outputs = Tied(1, block[1]), weight.packed(0, bits)
    axes: list[tuple[Tied | int, ...]] = [(_COLUMNS, outputs), (groups, _ROWS), (groups, outputs)]
    if packing == "gemv":
        # Its kernel reads the zero points of 1024 inputs at a time.
        step = max(128 // block[1], 1)
        words = math.ceil(weight.shape[1] / (8 * step * block[1])) * step
        axes = [(_ROWS, Tied(1, 8)), (_ROWS, 8 * words), (_ROWS, words)]
    return Scheme(
        _named("awq" if packing == "gemm" else "awq-gemv", bits),
        Companion("{module}.qweight", "int32", axes[0]),
        Companion("{module}.scales", weight.dtype, axes[1]),
        Companion("{module}.qzeros", "int32", axes[2]),
        numbers="uint",
        bits=bits,
        block=block,
        layout="awq" if packing == "gemm" else "gemv",
    )


def _auto_round(config: Config, weight: Target) -> Scheme:
    """It packs as GPTQ or AWQ does."""
    config = {**config, **own_settings(config, weight.module)}
    _one_of(config, "data_type", "int")
    packing = _one_of(config, "packing_format", "auto_round:auto_gptq", "auto_round", "auto_round:auto_awq")
    if packing.endswith("awq"):
        return _awq(config, weight)
    return _gptq({**config, "checkpoint_format": "gptq" if packing.endswith("gptq") else "gptq_v2"}, weight)


def own_settings(config: Config, module: str) -> Config:
    """What AutoRound's config says of this module, by its name or else by a regular expression."""
    listed = config.get("extra_config") or {}
    patterns = (key for key in listed if "*" in key and re.search(key, module))
    own: Config = listed.get(module) or listed.get(next(patterns, None)) or {}
    return own


def _compressed_tensors(config: Config, weight: Target) -> Scheme:
    group = _group_of(config, weight.module)
    numbers, packing = group["weights"], group.get("format") or config["format"]
    bits, kind_of_code = (
        _one_of(numbers, "num_bits", *range(8, 0, -1)),
        _one_of(numbers, "type", "int", "float"),
    )
    strategy = _one_of(numbers, "strategy", "group", "tensor", "channel", "block", "tensor_group")
    sizes = {"tensor": (-1, -1), "channel": (1, -1), "block": numbers.get("block_structure")}
    block = weight.block(*sizes.get(strategy, (1, numbers.get("group_size") or -1)))
    if (config.get("transform_config") or {}).get("config_groups"):
        raise _unknown("transform_config, which rotates the weights")

    def grid(pattern: str, dtype: str) -> Companion:
        return (
            weight.single(pattern, dtype, (1,))
            if strategy == "tensor"
            else weight.grid(pattern, dtype, block)
        )

    kind, zeros = packing.removesuffix("-quantized").removesuffix("-pack"), "{name}_zero_point"
    scheme = Scheme(kind, grid("", ""), grid("{name}_scale", weight.dtype), bits=bits, block=block)
    if weight.find("{name}_g_idx") or numbers.get("actorder") in (True, "group", "dynamic"):
        scheme = replace(scheme, groups=Companion("{name}_g_idx", "int32", (_COLUMNS,)))
    is_symmetric = numbers.get("symmetric", True)
    if kind in ("nvfp4", "mxfp4", "mxfp6", "mxfp8"):
        codes = Companion("{name}_packed", "uint8", (_ROWS, weight.packed(1, bits, 8)))
        return replace(
            scheme,
            codes=Companion.like(weight.shape, "{name}", FP8) if kind == "mxfp8" else codes,
            scales=grid("{name}_scale", FP8 if kind == "nvfp4" else "uint8"),
            numbers=_FLOATS[bits],
            divisor=weight.single("{name}_global_scale", "float32", (1,)) if kind == "nvfp4" else None,
        )
    if kind == "pack" and kind_of_code == "int":
        packed = Companion(zeros, "int32", (weight.packed(0, bits), Tied(1, block[1])))
        return replace(
            scheme,
            kind=_named("pack-quantized", bits),
            codes=Companion("{name}_packed", "int32", (_ROWS, weight.packed(1, bits))),
            zero_points=None if is_symmetric else packed if block[0] == 1 else grid(zeros, "int8"),
            record=Companion("{name}_shape", "int64", (2,), shapes_value=False),
        )
    if kind not in ("int", "float", "naive") or (kind_of_code == "float" and bits != 8):
        raise _unknown(f"format = {packing!r} with {bits} bits of type {kind_of_code!r}")
    dtype = FP8 if kind_of_code == "float" else "int8"
    return replace(
        scheme,
        kind=f"{'fp8' if dtype == FP8 else f'int{bits}'}-{strategy}",
        codes=Companion.like(weight.shape, "{name}", dtype),
        zero_points=None if is_symmetric else grid(zeros, dtype),
        numbers=FP8 if dtype == FP8 else "int",
    )


def _group_of(config: Config, module: str) -> Config:
    """A module's name counts before a regular expression, and that before a class."""

    def closeness(target: str) -> int:
        if target.startswith("re:"):
            return 2 * bool(re.match(target[3:], module))
        return 3 if target == module else target == ("Embedding" if "embed" in module else "Linear")

    groups = [group for group in config["config_groups"].values() if group.get("weights")]
    best: Config = max(groups, key=lambda group: max(map(closeness, group.get("targets") or [""])))
    return best


def _modelopt(config: Config, weight: Target) -> Scheme:
    config = (config.get("quantized_layers") or {}).get(weight.module, config)
    scheme = _MODELOPT[_one_of(config, "quant_algo", *_MODELOPT)](config.get("group_size"), weight)
    # Its AWQ and SmoothQuant store the factors that they cannot move into a neighbour.
    factors = Companion("{module}.pre_quant_scale", weight.dtype, (_COLUMNS,))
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
    scheme = _fp8({"weight_block_size": [group or 128] * 2}, weight)
    rows, columns = scheme.scales.axes
    found = weight.find("{name}_scale")
    axes = (rows, 1, columns, 1) if found and len(found.shape) == 4 else (rows, columns)
    return replace(scheme, scales=Companion("{name}_scale", "float32", axes))


def _in_pairs(group: int | None, weight: Target) -> Scheme:
    codes, block = Companion("{name}", "uint8", (Tied(0, 2), _COLUMNS)), weight.block(1, group or 128)
    scales = weight.grid("{name}_scale", "float32", block)
    # W4A8's kernel passes the weight through FP8 with this scale, and takes it out again.
    record = replace(weight.single("{name}_scale_2", "float32"), shapes_value=False)
    return Scheme("modelopt-int4", codes, scales, record=record, bits=4, block=block, layout="pairs")


def _microscaled(kind: str, group: int | None, weight: Target) -> Scheme:
    bits, block = int(kind[-1]), weight.block(1, group or (16 if kind == "nvfp4" else 32))
    codes = Companion("{name}", FP8 if bits == 8 else "uint8", (_ROWS, Tied(1, 8 // bits)))
    scales = weight.grid("{name}_scale", FP8 if kind == "nvfp4" else "uint8", block)
    overall = weight.single("{name}_scale_2", "float32") if kind == "nvfp4" else None
    return Scheme(kind, codes, scales, numbers=_FLOATS[bits], bits=bits, block=block, multiplier=overall)


def _mxfp4(config: Config, weight: Target) -> Scheme:
    """The weight is a stack of experts, each [inputs, outputs]. Its blocks are the other way round."""
    blocks = Tied(0), Tied(2), Tied(1, 32)
    codes, scales = (
        Companion("{name}_blocks", "uint8", (*blocks, 16)),
        Companion("{name}_scales", "uint8", blocks),
    )
    return Scheme("mxfp4", codes, scales, numbers=FP4, bits=4, block=(1, 32), layout="experts", turned=True)


def _bitsandbytes(config: Config, weight: Target) -> Scheme:
    if not config.get("load_in_4bit"):
        codes, scales = (
            Companion.like(weight.shape, "{name}", "int8"),
            Companion("{module}.SCB", "float32", (_ROWS,)),
        )
        record = Companion("{name}_format", "uint8", (), shapes_value=False)
        return Scheme("bnb-int8", codes, scales, record=record, block=weight.block(1, -1), full_scale=127)
    # FSDP needs the bytes to pose as floats.
    storage = _one_of(config, "bnb_4bit_quant_storage", "uint8", "bfloat16", "float16", "float32")
    numbers, size = _one_of(config, "bnb_4bit_quant_type", "fp4", "nf4"), math.prod(weight.shape)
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


def _torchao(config: Config, weight: Target) -> Scheme:
    """It keeps a weight's settings with the weight, so they are read from its tensors."""
    codes, scales, zeros = (f"{{module}}._weight_{part}" for part in ("qdata", "scale", "zero_point"))
    found = weight.find(codes) or TensorInfo(weight.shape, "int8")
    if found.shape != weight.shape or found.dtype not in ("int8", FP8):
        raise _unknown(f"torchao's packing of {weight.name}; only unpacked int8 and float8 codes are read")
    counts = (1, 1, *(weight.find(scales) or TensorInfo((), "")).shape)[-2:]
    block = weight.block(*(-(-size // count) for size, count in zip(weight.shape, counts, strict=False)))
    # Narrower codes are kept in int8 too, and only the config says so.
    bits = min(map(int, re.findall(r"'_data': 'int([1-8])'", str(config.get("quant_type")))), default=8)
    grid = weight.single if counts == (1, 1) else lambda *named: weight.grid(named[0], named[1], block)
    return Scheme(
        "torchao-fp8" if found.dtype == FP8 else f"torchao-int{bits}",
        Companion.like(weight.shape, codes, found.dtype),
        grid(scales, "float32"),
        grid(zeros, points.dtype) if (points := weight.find(zeros)) else None,
        numbers=FP8 if found.dtype == FP8 else "int",
        bits=8 if found.dtype == FP8 else bits,
        block=block,
    )


def _mlx(config: Config, weight: Target) -> Scheme:
    own = config.get(in_mlx(weight.module))
    config = own if isinstance(own, dict) else config
    mode, bits = (
        _one_of(config, "mode", "affine", "mxfp4", "nvfp4", "mxfp8"),
        _one_of(config, "bits", 4, 2, 3, 5, 6, 8),
    )
    _one_of(config, "global_scale", False)
    block = weight.block(1, config.get("group_size", 64))
    codes = Companion("{name}", "uint32", (_ROWS, weight.packed(1, bits)))
    scales = weight.grid("{module}.scales", weight.dtype if mode == "affine" else "uint8", block)
    if mode == "affine":
        offsets = replace(scales, pattern="{module}.biases")
        return Scheme(
            f"mlx-{bits}bit", codes, scales, numbers="uint", bits=bits, block=block, offsets=offsets
        )
    scale_bytes = FP8 if mode == "nvfp4" else EXPONENT
    return Scheme(
        f"mlx-{mode}", codes, scales, numbers=_FLOATS[bits], bits=bits, block=block, scale_bytes=scale_bytes
    )


def in_mlx(name: str) -> str:
    """The name that mlx-lm has for a module or a tensor. It stacks the experts."""
    names = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
    return _EXPERT.sub(lambda found: f".switch_mlp.{names.get(found[1], found[1])}", name)


def _named(kind: str, bits: int) -> str:
    return kind if bits == 4 else f"{kind}-{bits}bit"


def _one_of(config: Config, key: str, *known: object) -> Any:
    """The first is the default."""
    value = config.get(key, known[0])
    if not any(type(value) is type(each) and value == each for each in known):
        raise _unknown(f"{key} = {value!r}; it reads only {', '.join(map(repr, known))}")
    return value


def _unknown(what: str) -> Refusal:
    return Refusal(f"{QUANTIZATION_KEY}: shardcheck does not know {what}", "invalid_document")


_MODELOPT: dict[str, Callable[[int | None, Target], Scheme]] = {
    "FP8": lambda group, weight: _fp8({}, weight),
    "FP8_PER_CHANNEL_PER_TOKEN": partial(_by_channel, FP8),
    "FP8_PB_WO": _by_block,
    **dict.fromkeys(("W8A16", "W8A8_SQ_PER_CHANNEL"), partial(_by_channel, "int")),
    **dict.fromkeys(("W4A16_AWQ", "W4A8_AWQ"), _in_pairs),
    **dict.fromkeys(("NVFP4", "W4A16_NVFP4", "NVFP4_AWQ", "W4A8_NVFP4_FP8"), partial(_microscaled, "nvfp4")),
    **dict.fromkeys(("MXFP4", "W4A8_MXFP4_FP8"), partial(_microscaled, "mxfp4")),
    "MXFP8": partial(_microscaled, "mxfp8"),
}
_METHODS: dict[str, Callable[[Config, Target], Scheme]] = {
    "fp8": _fp8,
    "gptq": _gptq,
    "awq": _awq,
    "auto-round": _auto_round,
    "compressed-tensors": _compressed_tensors,
    "mxfp4": _mxfp4,
    "modelopt": _modelopt,
    "bitsandbytes": _bitsandbytes,
    "torchao": _torchao,
    "mlx": _mlx,
}
