"""Quantised weights: what a `quantization_config` means for the tensors that a weight is stored as."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Companion, Tied

QUANTIZATION_KEY = "quantization_config"
# The keys in it that say which modules are quantised.
MODULE_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "modules_in_block_to_quantize")
_FP8 = "float8_e4m3fn"
_ROWS, _COLUMNS = Tied(0), Tied(1)


@dataclass(frozen=True)
class Scheme:
    """How one weight is stored. docs/reference/quantisation.md gives each kind's arithmetic."""

    kind: str
    codes: Companion
    scales: Companion
    zero_points: Companion | None = None
    # GPTQ's group of each input, or the weight's shape.
    record: Companion | None = None

    @property
    def companions(self) -> tuple[Companion, ...]:
        return tuple(filter(None, (self.codes, self.scales, self.zero_points, self.record)))


def scheme_of(config: Mapping[str, Any], shape: Shape, dtype: str) -> Scheme:
    """For a weight of this shape in a model of this dtype. Raises a `Refusal` that names what is unknown."""
    method = config.get("quant_method")
    if not isinstance(method, str) or method not in _METHODS:
        raise _unknown(f"the method {method!r}; the methods are {', '.join(_METHODS)}")
    try:
        return _METHODS[method](config, shape, dtype)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise _unknown(f"this {method} config ({type(error).__name__}: {error})") from error


def _fp8(config: Mapping[str, Any], shape: Shape, dtype: str) -> Scheme:
    codes = Companion.like(shape, "{name}", _FP8)
    if not config.get("weight_block_size"):
        return Scheme("fp8-tensor", codes, Companion("{name}_scale", "float32", ()))
    rows, columns = config["weight_block_size"]
    blocks = Tied(0, _group(rows, shape[0])), Tied(1, _group(columns, shape[1]))
    return Scheme("fp8-block", codes, Companion("{name}_scale_inv", "float32", blocks))


def _gptq(config: Mapping[str, Any], shape: Shape, dtype: str) -> Scheme:
    _require(config, bits=4, checkpoint_format="gptq")
    groups = Tied(1, _group(config["group_size"], shape[1]))
    return Scheme(
        "gptq",
        Companion("{module}.qweight", "int32", (Tied(1, 8), _ROWS)),
        Companion("{module}.scales", dtype, (groups, _ROWS)),
        Companion("{module}.qzeros", "int32", (groups, Tied(0, 8))),
        Companion("{module}.g_idx", "int32", (_COLUMNS,), shapes_value=bool(config.get("desc_act"))),
    )


def _awq(config: Mapping[str, Any], shape: Shape, dtype: str) -> Scheme:
    _require({**config, "version": config.get("version", "gemm").lower()}, bits=4, version="gemm")
    groups = Tied(1, _group(config["group_size"], shape[1]))
    return Scheme(
        "awq",
        Companion("{module}.qweight", "int32", (_COLUMNS, Tied(0, 8))),
        Companion("{module}.scales", dtype, (groups, _ROWS)),
        Companion("{module}.qzeros", "int32", (groups, Tied(0, 8))),
    )


def _compressed_tensors(config: Mapping[str, Any], shape: Shape, dtype: str) -> Scheme:
    if len(config["config_groups"]) != 1:
        raise _unknown("a compressed-tensors config with several groups")
    (weights,) = (group["weights"] for group in config["config_groups"].values())
    if config["format"] == "float-quantized":
        _require(weights, num_bits=8, strategy="tensor")
        return Scheme(
            "fp8-tensor", Companion.like(shape, "{name}", _FP8), Companion("{name}_scale", dtype, (1,))
        )
    _require({**config, **weights}, format="pack-quantized", num_bits=4, type="int")
    if weights.get("actorder") in (True, "group"):
        raise _unknown("actorder = 'group'")
    groups = Tied(1, _group(weights.get("group_size") or -1, shape[1]))
    return Scheme(
        "pack-quantized",
        Companion("{name}_packed", "int32", (_ROWS, Tied(1, 8))),
        Companion("{name}_scale", dtype, (_ROWS, groups)),
        None
        if weights.get("symmetric", True)
        else Companion("{name}_zero_point", "int32", (Tied(0, 8), groups)),
        Companion("{name}_shape", "int64", (2,), shapes_value=False),
    )


def _mxfp4(config: Mapping[str, Any], shape: Shape, dtype: str) -> Scheme:
    """The weight is a stack of experts, each [inputs, outputs]. Its blocks are the other way round."""
    blocks = Tied(0), Tied(2), Tied(1, 32)
    return Scheme(
        "mxfp4",
        Companion("{name}_blocks", "uint8", (*blocks, 16)),
        Companion("{name}_scales", "uint8", blocks),
    )


def _group(size: object, extent: int) -> int:
    """-1 stands for the whole axis."""
    if type(size) is not int or (size < 1 and size != -1):
        raise _unknown(f"a block or group of {size!r}")
    return extent if size == -1 else size


def _require(config: Mapping[str, Any], **wanted: object) -> None:
    for key, value in wanted.items():
        if config.get(key, value) != value:
            raise _unknown(f"{key} = {config[key]!r}; only {value!r} is read")


def _unknown(what: str) -> Refusal:
    return Refusal(f"{QUANTIZATION_KEY}: shardcheck does not know {what}", "invalid_document")


_METHODS: dict[str, Callable[[Mapping[str, Any], Shape, str], Scheme]] = {
    "fp8": _fp8,
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "mxfp4": _mxfp4,
}
