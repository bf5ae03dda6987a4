"""The schemes of compressed-tensors, which llm-compressor writes."""

import re
from dataclasses import replace

from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.target import COLUMNS, FLOATS, FP8, ROWS, Target, named, one_of, unknown
from shardcheck.tensors.companions import Companion, Tied


def compressed_tensors_scheme(config: Config, weight: Target) -> Scheme:
    group = _group_of(config, weight.module)
    numbers, packing = group["weights"], group.get("format") or config["format"]
    bits, kind_of_code = (
        one_of(numbers, "num_bits", *range(8, 0, -1)),
        one_of(numbers, "type", "int", "float"),
    )
    strategy = one_of(numbers, "strategy", "group", "tensor", "channel", "block", "tensor_group")
    sizes = {"tensor": (-1, -1), "channel": (1, -1), "block": numbers.get("block_structure")}
    block = weight.block(*sizes.get(strategy, (1, numbers.get("group_size") or -1)))
    if (config.get("transform_config") or {}).get("config_groups"):
        raise unknown("transform_config, which rotates the weights")

    def grid(pattern: str, dtype: str) -> Companion:
        return (
            weight.single(pattern, dtype, (1,))
            if strategy == "tensor"
            else weight.grid(pattern, dtype, block)
        )

    kind, zeros = packing.removesuffix("-quantized").removesuffix("-pack"), "{name}_zero_point"
    scheme = Scheme(kind, grid("", ""), grid("{name}_scale", weight.dtype), bits=bits, block=block)
    if weight.find("{name}_g_idx") or numbers.get("actorder") in (True, "group", "dynamic"):
        scheme = replace(scheme, groups=Companion("{name}_g_idx", "int32", (COLUMNS,)))
    is_symmetric = numbers.get("symmetric", True)
    if kind in ("nvfp4", "mxfp4", "mxfp6", "mxfp8"):
        codes = Companion("{name}_packed", "uint8", (ROWS, weight.packed(1, bits, 8)))
        return replace(
            scheme,
            codes=Companion.like(weight.shape, "{name}", FP8) if kind == "mxfp8" else codes,
            scales=grid("{name}_scale", FP8 if kind == "nvfp4" else "uint8"),
            numbers=FLOATS[bits],
            divisor=weight.single("{name}_global_scale", "float32", (1,)) if kind == "nvfp4" else None,
        )
    if kind == "pack" and kind_of_code == "int":
        packed = Companion(zeros, "int32", (weight.packed(0, bits), Tied(1, block[1])))
        return replace(
            scheme,
            kind=named("pack-quantized", bits),
            codes=Companion("{name}_packed", "int32", (ROWS, weight.packed(1, bits))),
            zero_points=None if is_symmetric else packed if block[0] == 1 else grid(zeros, "int8"),
            record=Companion("{name}_shape", "int64", (2,), shapes_value=False),
        )
    if kind not in ("int", "float", "naive") or (kind_of_code == "float" and bits != 8):
        raise unknown(f"format = {packing!r} with {bits} bits of type {kind_of_code!r}")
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
