"""How far a quantisation may move a weight.

A bound comes from the values on both sides, and never from a stored scale: a wrong one would widen it.
"""

from typing import NamedTuple

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.opening.models.values import Weight
from shardcheck.tensors.dtypes import Array


class Grain(NamedTuple):
    # How many neighbours in a row share a scale. With 0, the peak is that of all the rows in hand.
    block: int
    # A step is the block's greatest magnitude over this.
    steps: float
    # In steps: the error of one element, and the root of the mean square over a block.
    worst: float
    typical: float
    # Besides: a share of the element itself, and what a scale too small for its dtype may add.
    relative: float = 0
    least: float = 0


def _searched(block: int, steps: float) -> Grain:
    """llama.cpp tries several scales, and may clip one element to suit the others."""
    return Grain(block, steps, 3, 0.75, least=2**-13 if block == 256 else 2**-20)


_FP8 = Grain(0, 2**10, 1, 1, relative=2**-4 + 2**-7)
# Calibration moves weights further than rounding does, to make up for each other's errors.
_INT4 = Grain(0, 7.5, 6, 1.25, least=2**-20)
_FP4 = Grain(32, 9, 1, 1, relative=0.25)
_GRAINS = {
    "float16": Grain(0, 1, 0, 0, relative=2**-11, least=2**-25),
    "bfloat16": Grain(0, 1, 0, 0, relative=2**-8),
    **{"fp8-block": _FP8, "fp8-tensor": _FP8, "mxfp4": _FP4, "MXFP4": _FP4},
    **{"gptq": _INT4, "awq": _INT4, "pack-quantized": _INT4},
    # Half a step, and the rounding of the scale, and perhaps of the weights, to float16.
    "Q8_0": Grain(32, 127, 0.65, 0.65, least=2**-18),
    **{f"Q{bits}_{n}": _searched(32, 2 ** (bits - 1) - n / 2) for bits in (4, 5) for n in (0, 1)},
    **{f"Q{bits}_K": _searched(256, 2 ** (bits - 1) - 0.5) for bits in (3, 4, 5, 6)},
    **{"IQ4_NL": _searched(32, 7), "IQ4_XS": _searched(256, 7)},
}


def grain_of(weight: Weight) -> Grain:
    """Raises `Refusal` for a kind under which a wrong tensor might pass for rounding."""
    if (grain := _GRAINS.get(weight.dtype)) is None:
        known = ", ".join(kind for kind in _GRAINS if kind.isupper())
        raise Refusal(f"{weight.name} is {weight.dtype}, whose rounding has no bound here; those are {known}")
    if grain is _INT4 and weight.scheme:
        # In GPTQ's activation order, a group's inputs lie all over the row.
        is_scattered = weight.scheme.record and weight.scheme.record.shapes_value
        return grain._replace(block=weight.columns if is_scattered else weight.scheme.scales.ratio(1))
    return grain


def allowances(grain: Grain, a: Array, b: Array) -> tuple[Array, Array]:
    """For each element, its worst error and its typical one."""
    x, y = np.abs(a), np.abs(b)
    # The lesser peak, so that neither side can widen the bound.
    if grain.block:
        peaks = np.minimum(by_block(np.maximum, x, grain.block), by_block(np.maximum, y, grain.block))
        step = spread(peaks / grain.steps, grain.block, a.shape[1])
    else:
        step = np.full_like(a, min(x.max(), y.max()) / grain.steps)
    rest = grain.least + grain.relative * np.maximum(x, y) if grain.relative else grain.least
    worst = grain.worst * step + rest
    return worst, worst if grain.typical == grain.worst else grain.typical * step + rest


def by_block(function: np.ufunc, values: Array, block: int) -> Array:
    return function.reduceat(values, range(0, values.shape[1], block), axis=1)


def spread(of_blocks: Array, block: int, columns: int) -> Array:
    return np.repeat(of_blocks, min(block, columns), axis=1)[:, :columns]
