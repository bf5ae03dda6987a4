"""These rules find stored floats that were rounded wrongly, or taken for another kind of that width."""

from collections.abc import Iterator

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.numbers import bits
from shardcheck.judge.diagnosis.scene import Piece
from shardcheck.tensors.dtypes import FLOATS, NUMPY, Array

Pairs = set[tuple[int, int]]
_NARROW = [name for name in FLOATS if name.startswith(("bfloat16", "float16", "float8_e4", "float8_e5"))]
# Fewer different values may fit by chance.
_TELLING_COUNT = 3


def faulty_cast(piece: Piece) -> Finding | None:
    scene, own = piece.scene, piece.expected.dtype
    if not scene.has_casts or own.name not in FLOATS:
        return None
    stored = np.concatenate([[], *(tensor.astype(np.float64).ravel() for tensor in _floats(piece))])
    outcomes = _outcomes(piece)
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
            not is_truncated or rounded_up & {*_keys(piece.expected[~piece.wrong])}
        ):
            return Finding(
                "cast_ties", f"has values that lay halfway between two of {dtype}, and went to the odd one"
            )
        if is_truncated:
            return Finding("cast_truncated", f"was rounded to {dtype} towards zero")
        if outcomes <= _pairs(nearest, stored.astype(own)):
            return Finding("cast_skipped", f"was never rounded to {dtype}")
    return None


def confused_kinds(piece: Piece) -> Finding | None:
    own = piece.expected.dtype
    if own.name not in FLOATS or len(outcomes := _outcomes(piece)) < _TELLING_COUNT:
        return None
    for stored in _floats(piece):
        right = stored.astype(own)
        for other in _same_width(stored.dtype):
            if outcomes <= _pairs(right, stored.view(other).astype(np.float64).astype(own)):
                return Finding("kinds_confused", f"holds the stored {stored.dtype}, read as {other}")
        for other in _same_width(own):
            cast = stored.astype(np.float64).astype(other)
            if outcomes <= _pairs(right, cast.view(own)):
                return Finding("kinds_confused", f"holds {other} values, labelled as {own}")
            if own.itemsize == 1 and outcomes <= _pairs(right, cast.astype(np.float64).astype(own)):
                return Finding("kinds_confused", f"was rounded to {other} on its way to {own}")
    return None


def mislabelled(piece: Piece) -> Finding | None:
    """For an answer of the right shape and another dtype."""
    expected, actual = piece.expected, piece.actual
    if (
        actual.shape != expected.shape
        or actual.dtype not in _same_width(expected.dtype)
        or not bits(expected).any()
    ):
        return None
    casts = (_pairs(t.astype(expected.dtype), t.astype(actual.dtype)) for t in _floats(piece))
    if expected.itemsize == 1 and any(_pairs(expected, actual) <= cast for cast in casts):
        return Finding("kinds_confused", f"was cast to {actual.dtype} instead")
    return None


def _floats(piece: Piece) -> Iterator[Array]:
    return (tensor for tensor in piece.scene.sources.values() if tensor.dtype.name in FLOATS)


def _same_width(dtype: np.dtype[np.generic]) -> list[np.dtype[np.generic]]:
    kinds = [NUMPY[name] for name in _NARROW if dtype.name in _NARROW and name != dtype.name]
    return [kind for kind in kinds if kind.itemsize == dtype.itemsize]


def _outcomes(piece: Piece) -> Pairs:
    return _pairs(piece.expected[piece.wrong], piece.actual[piece.wrong])


def _pairs(right: Array, given: Array) -> Pairs:
    return set(zip(_keys(right), _keys(given), strict=True))


def _keys(values: Array) -> list[int]:
    """Equal for equal values of any dtype. -0.0 differs from 0.0, and all NaNs are alike."""
    wide = values.astype(np.float64).ravel()
    keys: list[int] = bits(np.where(np.isnan(wide), np.nan, wide)).tolist()
    return keys
