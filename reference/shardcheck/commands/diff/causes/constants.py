"""One number explains the whole tensor: it was filled with it, multiplied by it or shifted by it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardcheck.commands.diff.fits import NEUTRAL, Fits, Interval, narrowed, with_rounding
from shardcheck.commands.diff.numbers import is_real, is_zero, numbers, shown
from shardcheck.commands.diff.sampling import Sampled, in_bands, is_constant
from shardcheck.commands.diff.value_pairs import SeenPairs
from shardcheck.tensors.dtypes import Array

# Chance fits a number to a few values, and to more if they moved little further than rounding does.
_LEAST_VALUES, _LEAST_NUDGED, _FAR = 4, 32, 16
_SLICE_ELEMENTS = 2**16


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


def scaled_or_shifted(a: Sampled, b: Sampled, fits: Fits | None) -> dict[str, Any] | None:
    """Every element of one side is the other's times, or plus, one number, rounded to its dtype.

    With `fits`, the tensors need not be read again.
    """
    if not all(
        is_real(whole.info.dtype) and len({*bits.tolist()}) >= _LEAST_VALUES for whole, bits in (a, b)
    ):
        return None

    def fit(kind: str, backwards: bool) -> Interval | None:
        source, result = (b, a) if backwards else (a, b)
        sample, dtypes = (source.sample, result.sample), (source.whole.info.dtype, result.whole.info.dtype)
        if not (narrowed(kind, [sample], dtypes) and _is_beyond_chance(sample, dtypes)):
            return None
        return fits[kind, backwards] if fits else narrowed(kind, _every_pair(source, result), dtypes)

    found = {}
    for kind in NEUTRAL:
        # Rounding loses digits, so it matters which side was made from which.
        if fitting := fit(kind, backwards=False):
            found[kind] = _shortest(fitting)
        elif fitting := fit(kind, backwards=True):
            found[kind] = _shortest(
                Interval(*(1 / end if kind == "factor" else -end for end in fitting[::-1]))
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


def _is_beyond_chance(sample: tuple[Array, Array], dtypes: tuple[str, str]) -> bool:
    with np.errstate(all="ignore"):
        x, y, rounding = with_rounding(sample, dtypes)
        moved, far = (
            np.count_nonzero(np.diff(np.sort(x[abs(y - x) > steps * rounding]))) + 1 for steps in (0, _FAR)
        )
    return bool(far >= _LEAST_VALUES or moved >= _LEAST_NUDGED)


def _shortest(interval: Interval) -> str:
    low, high = map(float, interval)
    roundings = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return repr(next((each for each in roundings if low <= each <= high), low)).removesuffix(".0")
