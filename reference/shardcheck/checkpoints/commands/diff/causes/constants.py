"""One number explains the whole tensor: it was filled with it, multiplied by it or shifted by it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardcheck.checkpoints.commands.diff.numbers import is_real, is_zero, numbers, shown
from shardcheck.checkpoints.commands.diff.sampling import Sampled, in_bands, is_constant
from shardcheck.checkpoints.commands.diff.value_pairs import SeenPairs
from shardcheck.contract.dtypes import FLOATS, NUMPY, Array, itemsize

# Chance fits a number to a few values, and to more if they moved little further than rounding does.
_LEAST_VALUES, _LEAST_NUDGED, _FAR = 4, 32, 16
_SLICE_ELEMENTS = 2**16
# A result that was rounded to float32 on its way may lie just over half a step from the exact one.
_HALF_STEP = 0.5 + 2**-11
_NEUTRAL = {"factor": 1, "offset": 0}


class _Interval(NamedTuple):
    low: Any
    high: Any


# The numbers that fit every element, by their kind and by whether they lead from B to A.
Fits: TypeAlias = dict[tuple[str, bool], _Interval | None]


def filled(a: Sampled, b: Sampled) -> dict[str, Any] | None:
    if b.sample.size < 2:
        return None
    for side, (whole, sample) in (("b", b), ("a", a)):
        dtype = whole.info.dtype
        if is_zero(sample, dtype).all() and all(is_zero(bits, dtype).all() for (bits,) in in_bands(whole)):
            return {"kinds": ["zeros"], "side": side}
    dtype, one = b.whole.info.dtype, b.sample[:1]
    if is_real(dtype) and is_constant(b.sample) and all((bits == one).all() for (bits,) in in_bands(b.whole)):
        return {"kinds": ["fill"], "value": shown(numbers(one, dtype))}
    return None


def fits_of(a: Array, b: Array, dtype: str) -> Fits:
    """Of the bits of every pair of values that occurs in two tensors."""
    return {
        (kind, backwards): _narrowed(kind, [(b, a) if backwards else (a, b)], (dtype, dtype))
        for kind in _NEUTRAL
        for backwards in (False, True)
    }


def scaled_or_shifted(a: Sampled, b: Sampled, fits: Fits | None) -> dict[str, Any] | None:
    """Every element of one side is the other's times, or plus, one number, rounded to its dtype.

    With `fits`, the tensors need not be read again.
    """
    if not all(
        is_real(whole.info.dtype) and len({*bits.tolist()}) >= _LEAST_VALUES for whole, bits in (a, b)
    ):
        return None

    def fit(kind: str, backwards: bool) -> _Interval | None:
        source, result = (b, a) if backwards else (a, b)
        sample, dtypes = (source.sample, result.sample), (source.whole.info.dtype, result.whole.info.dtype)
        if not (_narrowed(kind, [sample], dtypes) and _is_beyond_chance(sample, dtypes)):
            return None
        return fits[kind, backwards] if fits else _narrowed(kind, _every_pair(source, result), dtypes)

    found = {}
    for kind in _NEUTRAL:
        # Rounding loses digits, so it matters which side was made from which.
        if fitting := fit(kind, backwards=False):
            found[kind] = _shortest(fitting)
        elif fitting := fit(kind, backwards=True):
            found[kind] = _shortest(
                _Interval(*(1 / end if kind == "factor" else -end for end in fitting[::-1]))
            )
    if not found:
        return None
    # Both are true of values that lie close together.
    kind = min(found, key=lambda kind: len(found[kind].strip("-0.")))
    return {"kinds": [kind], "value": found[kind]}


def _every_pair(source: Sampled, result: Sampled) -> Iterator[tuple[Array, Array]]:
    seen = SeenPairs() if max(source.sample.itemsize, result.sample.itemsize) <= 2 else None
    for band in in_bands(source.whole, result.whole):
        x, y = seen.new(*band) if seen else band
        for at in range(0, x.size, _SLICE_ELEMENTS):
            yield x[at : at + _SLICE_ELEMENTS], y[at : at + _SLICE_ELEMENTS]


def _narrowed(kind: str, slices: Iterable[tuple[Array, Array]], dtypes: tuple[str, str]) -> _Interval | None:
    """The numbers that lead from every element of the first side to the second's."""
    low, high = -math.inf, math.inf
    with np.errstate(all="ignore"):
        for pair in slices:
            if not (allowed := _allowed(kind, *_with_rounding(pair, dtypes))):
                return None
            low, high = max(low, allowed.low), min(high, allowed.high)
            if low > high:
                return None
    if low <= _NEUTRAL[kind] <= high or low <= 0 <= high:
        return None
    # Integers are not rounded, so only a whole number that can be printed exactly will do.
    is_exact = dtypes[1] in FLOATS or (low % 1 == 0 and abs(low) <= 2**53)
    return _Interval(low, high) if is_exact else None


def _with_rounding(pair: tuple[Array, Array], dtypes: tuple[str, str]) -> tuple[Array, Array, Array | int]:
    # float64's own rounding would hide that of a type of 64 bits.
    wide = np.longdouble if 8 in map(itemsize, dtypes) else np.float64
    x, y = (numbers(bits, dtype).astype(wide) for bits, dtype in zip(pair, dtypes, strict=True))
    return x, y, _rounding(y, dtypes[1])


def _is_beyond_chance(sample: tuple[Array, Array], dtypes: tuple[str, str]) -> bool:
    with np.errstate(all="ignore"):
        x, y, rounding = _with_rounding(sample, dtypes)
        moved, far = (
            np.count_nonzero(np.diff(np.sort(x[abs(y - x) > steps * rounding]))) + 1 for steps in (0, _FAR)
        )
    return bool(far >= _LEAST_VALUES or moved >= _LEAST_NUDGED)


def _allowed(kind: str, x: Array, y: Array, rounding: Array | int) -> _Interval | None:
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    if kind == "offset":
        middle, slack = y - x, rounding
    elif y[x == 0].any():
        return None
    else:
        # 0 / 0 allows any factor, and fmax and fmin pass over it.
        middle, slack = y / x, rounding / np.abs(x)
    return _Interval(
        np.fmax.reduce(middle - slack, initial=-math.inf), np.fmin.reduce(middle + slack, initial=math.inf)
    )


def _rounding(values: Array, dtype: str) -> Array | int:
    """How far a number may lie from each value, and still be rounded to it."""
    if dtype not in FLOATS:
        return 0
    if dtype == "bfloat16":
        fraction_bits, least_exponent = 7, -126
    elif dtype.startswith("float8"):
        import ml_dtypes

        small = ml_dtypes.finfo(NUMPY[dtype])
        fraction_bits, least_exponent = small.nmant, small.minexp
    else:
        fraction_bits, least_exponent = np.finfo(dtype).nmant, np.finfo(dtype).minexp
    exponents = np.frexp(np.maximum(np.abs(values), 2.0**least_exponent))[1]
    return np.asarray(np.ldexp(values.dtype.type(_HALF_STEP), exponents - 1 - fraction_bits))


def _shortest(interval: _Interval) -> str:
    low, high = map(float, interval)
    roundings = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return repr(next((each for each in roundings if low <= each <= high), low)).removesuffix(".0")
