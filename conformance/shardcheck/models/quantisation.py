"""A scheme says which tensors a quantised weight is stored as, and how they make its values."""

import math
from dataclasses import dataclass
from typing import Literal

from shardcheck.tensors.companions import Companion

QUANTIZATION_KEY = "quantization_config"
# Where mlx-lm looks for the same.
MLX_KEY = "quantization"
# The keys in it that say which modules are quantised.
MODULE_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "modules_in_block_to_quantize")


@dataclass(frozen=True)
class Scheme:
    """value = (code - zero point) x scale. docs/reference/quantisation.md has each kind's tensors."""

    kind: str
    codes: Companion
    scales: Companion
    zero_points: Companion | None = None
    # The weight's shape, or the like. No value depends on it.
    record: Companion | None = None
    # What a code stands for: `int` if it is signed, `uint`, or a name such as `float4_e2m1fn`.
    numbers: str = "int"
    bits: int = 8
    # How many rows and columns share a scale.
    block: tuple[int, int] = (1, 1)
    # In `rows`, each row's codes follow each other, lowest bits first. In `gemv`, its zero points do too.
    # In `pairs`, a byte has the codes of two rows, in two's complement.
    layout: Literal["rows", "gptq", "awq", "gemv", "pairs", "experts", "bitsandbytes", "ggml"] = "rows"
    # The weight's last two axes are inputs and outputs. Its rows and blocks here are those of its transpose.
    turned: bool = False
    # The group of each input, where they need not be in order.
    groups: Companion | None = None
    # Added to the values of each block.
    offsets: Companion | None = None
    # One more scale, for the whole weight.
    multiplier: Companion | None = None
    divisor: Companion | None = None
    # One for each input, by which the module multiplies it first.
    input_factors: Companion | None = None
    # What a code is divided by, and what a stored zero point lacks.
    full_scale: int = 1
    zero_bias: int = 0
    # What scales that are stored as uint8 stand for.
    scale_bytes: str = "float8_e8m0fnu"
    # Those that only its layout knows.
    others: tuple[Companion, ...] = ()

    @property
    def companions(self) -> tuple[Companion, ...]:
        named = self.codes, self.scales, self.zero_points, self.groups, self.record
        rare = self.offsets, self.multiplier, self.divisor, self.input_factors
        return tuple(filter(None, (*named, *rare, *self.others)))

    def row_multiple(self, rows: int) -> int:
        """Of a weight with so many rows, a multiple of this is read at a time: whole blocks and words."""
        return math.lcm(32, self.block[0] if self.block[0] < rows else 1)
