"""The values in fixtures. They are unique, so that a misplaced one shows where it came from."""

from functools import cache

import numpy as np

from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import EXPONENT, FLOAT4_PAIR, FLOATS, NUMPY, Array, finfo

PADDING_BYTE = 0x5A


def padding(shape: Shape, dtype: str) -> Array:
    """What stored padding holds: not zero, and no value that `unique` gives."""
    if dtype == "bool":
        return np.ones(shape, bool)
    return np.full(shape, np.frombuffer(bytes([PADDING_BYTE]) * NUMPY[dtype].itemsize, NUMPY[dtype])[0])


def unique(count: int, dtype: str, start: int = 0) -> Array:
    """start + 1, start + 2, ..., for as long as the dtype holds them, and then its other non-zero values."""
    numbers = np.arange(start + 1, start + count + 1, dtype=np.int64)
    if dtype == "bool":
        return np.asarray((numbers * numbers * 2654435761 >> 13) % 5 < 3)
    if dtype == "complex64":
        return (numbers + (numbers + 0.5) * 1j).astype(np.complex64)
    if NUMPY[dtype].itemsize > 2:
        return numbers.astype(NUMPY[dtype])
    table = _narrow_values(dtype)
    return table[(numbers - 1) % len(table)]


def awkward(dtype: str) -> Array:
    """Values that a careless copy changes."""
    if dtype == "bool":
        return np.array([True, False])
    if dtype == "complex64":
        return awkward("float32").view(np.complex64)
    if dtype in (EXPONENT, FLOAT4_PAIR):
        # The least, the greatest, NaN and 1 of the first; -0.0 and 6 in either half of the second.
        return np.array([0x00, 0xFE, 0xFF, 0x7F, 0x80, 0x08, 0x70, 0x07], np.uint8).view(NUMPY[dtype])
    if dtype not in FLOATS:
        bounds = np.iinfo(NUMPY[dtype])
        # Past 2**8, 2**11, 2**24 and 2**53, an odd integer does not survive some float.
        numbers = [bounds.max, bounds.min, -1, bounds.max - 1, 2**53 + 1, 2**24 + 1, 2**11 + 1, 2**8 + 1, 0]
        return np.array(
            list(dict.fromkeys(n for n in numbers if bounds.min <= n <= bounds.max)), NUMPY[dtype]
        )
    info = finfo(NUMPY[dtype])
    sign, unit = 1 << (info.bits - 1), 1 << info.nmant
    infinity, one = sign - unit, (sign >> 1) - unit
    patterns = {
        "-0.0": sign,
        "quiet NaN with a payload": infinity | unit >> 1 | 1,
        "signalling NaN": infinity | 1,
        "negative NaN": 2 * sign - 1,
        "infinity": infinity,
        "-infinity": sign | infinity,
        "least subnormal": 1,
        "greatest subnormal, negated": sign | unit - 1,
        "greatest finite": infinity - 1,
        "just above 1": one + 1,
        "just below 1": one - 1,
        "0.0": 0,
    }
    return np.array(list(patterns.values()), f"uint{info.bits}").view(NUMPY[dtype])


@cache
def _narrow_values(dtype: str) -> Array:
    if dtype in (EXPONENT, FLOAT4_PAIR):
        return np.setdiff1d(np.arange(1, 255), PADDING_BYTE).astype(np.uint8).view(NUMPY[dtype])
    bits = 8 * NUMPY[dtype].itemsize
    every = np.arange(2**bits, dtype=f"uint{bits}").view(NUMPY[dtype])
    with np.errstate(invalid="ignore"):
        wide = every.astype(np.float64)
    usable = np.isfinite(wide) & (wide != 0) & (wide != padding((), dtype).astype(np.float64))
    every, wide = every[usable], wide[usable]
    return np.take(every, np.lexsort((np.abs(wide), wide != np.floor(wide), wide < 0)))
