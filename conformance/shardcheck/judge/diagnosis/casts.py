"""Causes for floats that were rounded wrongly, or taken for another kind of the same width."""

from collections.abc import Iterator

import numpy as np

from shardcheck.judge.diagnosis.evidence import Evidence, Finding, bits
from shardcheck.tensors.dtypes import FLOATS, NUMPY, Array

Pairs = set[tuple[int, int]]
_NARROW = [name for name in FLOATS if name.startswith(("bfloat16", "float16", "float8_e4", "float8_e5"))]
# Fewer different values may fit by chance.
_TELLING_COUNT = 3


def faulty_cast(evidence: Evidence) -> Finding | None:
    scene, own = evidence.scene, evidence.expected.dtype
    if not scene.has_casts or own.name not in FLOATS:
        return None
    stored = np.concatenate([[], *(tensor.astype(np.float64).ravel() for tensor in _floats(evidence))])
    outcomes = _outcomes(evidence)
    # Only a NaN's bits differ there, and no rounding does that.
    if any(right == given for right, given in outcomes):
        return None
    for dtype in (NUMPY["bfloat16"], NUMPY["float16"], *[own] * (own.itemsize == 1 and own.name in _NARROW)):
        nearest = stored.astype(dtype)
        went_up = np.abs(nearest.astype(np.float64)) > np.abs(stored)
        lower = (bits(nearest) - went_up).view(dtype)
        other = np.where(went_up, bits(lower), bits(lower) + 1).view(dtype)
        is_tie = nearest.astype(np.float64) + other.astype(np.float64) == 2 * stored
        is_truncated = outcomes <= _pairs(nearest, lower)
        # A value that could only come of rounding up, and is right, rules truncation out.
        rounded_up = {*_keys(nearest[went_up])} - {*_keys(lower)}
        if outcomes <= _pairs(nearest[is_tie], other[is_tie]) and (
            not is_truncated or rounded_up & {*_keys(evidence.expected[~evidence.wrong])}
        ):
            return Finding(
                "cast_ties", f"each lay halfway between two {dtype} values, and went to the odd one"
            )
        if is_truncated:
            return Finding("cast_truncated", f"they were rounded to {dtype} towards zero")
        if outcomes <= _pairs(nearest, stored.astype(own)):
            return Finding("cast_skipped", f"they were never rounded to {dtype}")
    return None


def confused_kinds(evidence: Evidence) -> Finding | None:
    own = evidence.expected.dtype
    if own.name not in FLOATS or len(outcomes := _outcomes(evidence)) < _TELLING_COUNT:
        return None
    for stored in _floats(evidence):
        right = stored.astype(own)
        for other in _same_width(stored.dtype):
            if outcomes <= _pairs(right, stored.view(other).astype(np.float64).astype(own)):
                return Finding("kinds_confused", f"the stored {stored.dtype} was read as {other}")
        for other in _same_width(own):
            cast = stored.astype(np.float64).astype(other)
            if outcomes <= _pairs(right, cast.view(own)):
                return Finding("kinds_confused", f"they are {other} values, labelled as {own}")
            if own.itemsize == 1 and outcomes <= _pairs(right, cast.astype(np.float64).astype(own)):
                return Finding("kinds_confused", f"they were rounded to {other} on their way to {own}")
    return None


def mislabelled(evidence: Evidence) -> Finding | None:
    """For an answer of the right shape and another dtype."""
    expected, actual = evidence.expected, evidence.actual
    if actual.dtype not in _same_width(expected.dtype) or not bits(expected).any():
        return None
    if expected.tobytes() == actual.tobytes():
        return Finding("kinds_confused", f"the bytes are right, but labelled as {actual.dtype}")
    casts = (_pairs(t.astype(expected.dtype), t.astype(actual.dtype)) for t in _floats(evidence))
    if expected.itemsize == 1 and any(_pairs(expected, actual) <= cast for cast in casts):
        return Finding("kinds_confused", f"it was cast to {actual.dtype} instead")
    return None


def _floats(evidence: Evidence) -> Iterator[Array]:
    return (tensor for tensor in evidence.scene.sources.values() if tensor.dtype.name in FLOATS)


def _same_width(dtype: np.dtype[np.generic]) -> list[np.dtype[np.generic]]:
    kinds = [NUMPY[name] for name in _NARROW if dtype.name in _NARROW and name != dtype.name]
    return [kind for kind in kinds if kind.itemsize == dtype.itemsize]


def _outcomes(evidence: Evidence) -> Pairs:
    return _pairs(evidence.expected[evidence.wrong], evidence.actual[evidence.wrong])


def _pairs(right: Array, given: Array) -> Pairs:
    return set(zip(_keys(right), _keys(given), strict=True))


def _keys(values: Array) -> list[int]:
    """Equal for equal values of any dtype. -0.0 differs from 0.0, and all NaNs are alike."""
    wide = values.astype(np.float64).ravel()
    keys: list[int] = bits(np.where(np.isnan(wide), np.nan, wide)).tolist()
    return keys
