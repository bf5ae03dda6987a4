"""These rules find values that lost digits in a narrower dtype, and special values that were not kept."""

import math

import numpy as np

from shardcheck.compare.causes import Hint
from shardcheck.compare.intervals import precision_of
from shardcheck.compare.numbers import bits, is_real, numbers, rounded
from shardcheck.compare.pair import Pair
from shardcheck.tensors.dtypes import FLOATS, Array

_MOST_FLOAT16 = 65504
_WAYS = [
    *(("round", dtype) for dtype in ("float32", "float16", "bfloat16", "float64")),
    *(("round", dtype) for dtype in ("int32", "int16", "uint16", "int8", "uint8")),
    *(("truncate", dtype) for dtype in ("bfloat16", "float16")),
]


def narrowed_on_the_way(pair: Pair) -> Hint | None:
    """B holds what a trip through another dtype leaves of A's values."""
    a, b = pair.a, pair.b
    are_numbers = (is_real(a.dtype) and is_real(b.dtype)) or a.dtype == b.dtype == "complex64"
    if not (pair.scan and pair.scan.different and are_numbers):
        return None
    old, new = (value.real for value in pair.example)
    is_far = a.dtype in FLOATS and abs(old - new) > abs(old) / 128 + 2**-24 and abs(new) < _MOST_FLOAT16
    ways = [way for way in _WAYS if way[1] != a.dtype and not (new % 1 > 0 if "int" in way[1] else is_far)]
    is_telling = False
    for x, y in pair.slices() if ways else ():
        x, y = numbers(x, a.dtype), numbers(y, b.dtype)
        ways = [(kind, dtype) for kind, dtype in ways if _leads(x, y, dtype, kind == "truncate")]
        if not ways:
            return None
        # Zeros alone may just as well never have been written.
        is_telling = is_telling or bool(((x != y) & (y != 0) & (x == x)).any())
    return {"kinds": [ways[0][0]], "dtype": ways[0][1]} if is_telling else None


def special_values(pair: Pair) -> Hint | None:
    dtype = "float32" if pair.a.dtype == "complex64" else pair.a.dtype
    if not (pair.scan and pair.scan.different) or pair.a.dtype != pair.b.dtype or dtype not in FLOATS:
        return None
    count, size, least_normal = pair.scan.different, pair.a.size, 2.0 ** precision_of(dtype)[1]
    old, new = pair.example
    if dtype == pair.a.dtype and old != new and least_normal <= abs(old) < math.inf:
        return None
    for both in pair.slices():
        x, y = (each.view(np.uint32) if dtype != pair.a.dtype else each for each in both)
        changed = bits(x) != bits(y)
        x, y = numbers(x, dtype).astype(np.float64), numbers(y, dtype).astype(np.float64)
        requieted = np.isnan(x) & np.isnan(y)
        # One lone zero may just as well never have been written, unless it only lost its sign.
        flushed = (np.abs(x) < least_normal) & ((x != 0) | np.signbit(x)) & (y == 0) & (count > 1)
        unsigned = (x == 0) & (y == 0) & (size > 2 * count)
        # If all such values are lost while the others arrive, it is no accident.
        singled_out = ~np.isfinite(x) & (2 < count < size and changed[~np.isfinite(x)].all())
        if not (requieted | flushed | unsigned | singled_out)[changed].all():
            return None
    return {"kinds": ["special_values"]}


def _leads(x: Array, y: Array, dtype: str, towards_zero: bool) -> bool:
    if towards_zero and x.dtype.kind in "iubc":
        return False
    made = rounded(x, dtype, towards_zero).astype(x.dtype)
    return bool(((made == y) | ((made != made) & (y != y))).all())
