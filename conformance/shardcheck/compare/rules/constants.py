"""One number explains the whole tensor: it was filled with it, multiplied by it or shifted by it."""

import numpy as np

from shardcheck.compare.causes import Hint
from shardcheck.compare.intervals import NEUTRAL, Interval, narrowed, with_rounding
from shardcheck.compare.numbers import is_constant, is_real, is_zero, numbers, shown
from shardcheck.compare.pair import Pair
from shardcheck.compare.tensor import in_bands
from shardcheck.tensors.dtypes import Array

# Chance fits a number to a few values, and to more if they moved little further than rounding does.
_LEAST_VALUES, _LEAST_NUDGED, _FAR = 4, 32, 16


def filled(pair: Pair) -> Hint | None:
    b = pair.b
    if not (pair.scan and pair.scan.different) or b.size < 2:
        return None
    blank = [
        side
        for side, each in (("b", b), ("a", pair.a))
        if is_zero(each.sample, each.dtype).all()
        and all(is_zero(bits, each.dtype).all() for (bits,) in in_bands(each))
    ]
    if blank:
        # If both are, only the signs differ.
        return {"kinds": ["zeros"], "side": blank[0]} if len(blank) == 1 else None
    one = b.sample[:1]
    if is_real(b.dtype) and is_constant(b.sample) and all((bits == one).all() for (bits,) in in_bands(b)):
        return {"kinds": ["fill"], "value": shown(numbers(one, b.dtype))}
    return None


def scaled_or_shifted(pair: Pair, least_values: int = _LEAST_VALUES) -> Hint | None:
    """Every element of one side is the other's times, or plus, one number, rounded to its dtype."""
    a, b, scan = pair.a, pair.b, pair.scan
    if not scan or not all(is_real(t.dtype) and len({*t.sample.tolist()}) >= least_values for t in (a, b)):
        return None

    def fit(kind: str, backwards: bool) -> Interval | None:
        source, result = (b, a) if backwards else (a, b)
        sample, dtypes = (source.sample, result.sample), (source.dtype, result.dtype)
        if not (narrowed(kind, [sample], dtypes) and _is_beyond_chance(sample, dtypes, least_values)):
            return None
        if scan.fits:
            return scan.fits[kind, backwards]
        return narrowed(kind, Pair(source, result, scan).slices(each_once=True), dtypes)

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


def _is_beyond_chance(sample: tuple[Array, Array], dtypes: tuple[str, str], least_values: int) -> bool:
    with np.errstate(all="ignore"):
        x, y, rounding = with_rounding(sample, dtypes)
        moved, far = (
            np.count_nonzero(np.diff(np.sort(x[abs(y - x) > steps * rounding]))) + 1 for steps in (0, _FAR)
        )
    return bool(far >= least_values or moved >= _LEAST_NUDGED)


def _shortest(interval: Interval) -> str:
    low, high = map(float, interval)
    roundings = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return repr(next((each for each in roundings if low <= each <= high), low)).removesuffix(".0")
