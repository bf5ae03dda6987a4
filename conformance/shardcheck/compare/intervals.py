"""An interval holds the factors or offsets that lead from one tensor to another, allowing for rounding."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardcheck.compare.numbers import numbers
from shardcheck.tensors.dtypes import FLOATS, NUMPY, Array, itemsize

# A result that was rounded to float32 on its way may lie just over half a step from the exact one.
_HALF_STEP = 0.5 + 2**-11
NEUTRAL = {"factor": 1, "offset": 0}


class Interval(NamedTuple):
    low: Any
    high: Any


# The numbers that fit every element, by their kind and by whether they lead from B to A.
Fits: TypeAlias = dict[tuple[str, bool], Interval | None]


def fits_of(a: Array, b: Array, dtype: str) -> Fits:
    """Of the bits of every pair of values that occurs in two tensors."""
    return {
        (kind, backwards): narrowed(kind, [(b, a) if backwards else (a, b)], (dtype, dtype))
        for kind in NEUTRAL
        for backwards in (False, True)
    }


def narrowed(kind: str, slices: Iterable[tuple[Array, Array]], dtypes: tuple[str, str]) -> Interval | None:
    """The numbers that lead from every element of the first side to the second's."""
    low, high = -math.inf, math.inf
    with np.errstate(all="ignore"):
        for pair in slices:
            if not (allowed := _allowed(kind, *with_rounding(pair, dtypes))):
                return None
            low, high = max(low, allowed.low), min(high, allowed.high)
            if low > high:
                return None
    if low <= NEUTRAL[kind] <= high or low <= 0 <= high:
        return None
    # Integers are not rounded, so only a whole number that can be printed exactly will do.
    is_exact = dtypes[1] in FLOATS or (low % 1 == 0 and abs(low) <= 2**53)
    return Interval(low, high) if is_exact else None


def with_rounding(pair: tuple[Array, Array], dtypes: tuple[str, str]) -> tuple[Array, Array, Array | int]:
    # float64's own rounding would hide that of a type of 64 bits.
    wide = np.longdouble if 8 in map(itemsize, dtypes) else np.float64
    x, y = (numbers(bits, dtype).astype(wide) for bits, dtype in zip(pair, dtypes, strict=True))
    return x, y, _rounding(y, dtypes[1])


def _allowed(kind: str, x: Array, y: Array, rounding: Array | int) -> Interval | None:
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    if kind == "offset":
        middle, slack = y - x, rounding
    elif y[x == 0].any():
        return None
    else:
        # 0 / 0 allows any factor, and fmax and fmin pass over it.
        middle, slack = y / x, rounding / np.abs(x)
    return Interval(
        np.fmax.reduce(middle - slack, initial=-math.inf), np.fmin.reduce(middle + slack, initial=math.inf)
    )


def _rounding(values: Array, dtype: str) -> Array | int:
    """How far a number may lie from each value, and still be rounded to it."""
    if dtype not in FLOATS:
        return 0
    fraction_bits, least_exponent = precision_of(dtype)
    exponents = np.frexp(np.maximum(np.abs(values), 2.0**least_exponent))[1]
    return np.asarray(np.ldexp(values.dtype.type(_HALF_STEP), exponents - 1 - fraction_bits))


def precision_of(dtype: str) -> tuple[int, int]:
    """The bits of a float's fraction, and the exponent of its least normal number."""
    if dtype == "bfloat16":
        return 7, -126
    if dtype.startswith("float8"):
        import ml_dtypes

        small = ml_dtypes.finfo(NUMPY[dtype])
        return small.nmant, small.minexp
    return np.finfo(dtype).nmant, np.finfo(dtype).minexp
