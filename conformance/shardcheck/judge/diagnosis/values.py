"""These rules serve every kind of case, since they need only what all evidence offers."""

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.engine import found_by
from shardcheck.compare.numbers import bits, same
from shardcheck.compare.pair import ArrayPair
from shardcheck.compare.rules.constants import scaled_or_shifted
from shardcheck.judge.diagnosis.evidence import Evidence, is_among
from shardcheck.tensors.dtypes import FLOATS, Array, finfo

# One rounding to bfloat16.
_SLACK = 2**-8


def dirty_padding(evidence: Evidence) -> Finding | None:
    if evidence.padding()[evidence.wrong].all():
        return Finding("padding_not_zero", "has padding that is not zero")
    return None


def lost_padding(evidence: Evidence) -> Finding | None:
    expected, actual = evidence.expected, evidence.actual
    if expected.dtype != actual.dtype or actual.size >= expected.size:
        return None
    is_bare = expected[~evidence.padding()].tobytes() == actual.tobytes()
    return Finding("shape_changed", "lacks the target's padding") if is_bare else None


def one_shard(evidence: Evidence) -> Finding | None:
    actual = evidence.actual
    for label, shard in evidence.shards() if 0 < actual.size < evidence.expected.size else ():
        if shard.dtype == actual.dtype and shard.tobytes() == actual.tobytes():
            return Finding("shard_only", f"is only {label}")
    return None


def uncast(evidence: Evidence) -> Finding | None:
    expected, actual = evidence.expected, evidence.actual
    if evidence.is_comparable or not np.can_cast(actual.dtype, expected.dtype, "unsafe"):
        return None
    if same(actual.astype(expected.dtype), expected) and is_among(actual, evidence.stored()).all():
        return Finding("cast_skipped", f"was never cast to {expected.dtype}")
    return None


def partly_unwritten(evidence: Evidence) -> Finding | None:
    """One value throughout, which is zero or else comes from nowhere. No fixture's tensor has such holes."""
    values = evidence.actual[evidence.wrong]
    if len(np.unique(bits(values))) > 1:
        return None
    if values.dtype.name in FLOATS and not _is_ordinary(evidence.expected[evidence.wrong]).any():
        return None
    is_zero = not bits(values).any() and (values.dtype != bool or values.size > 4)
    # In narrower dtypes, a few values are soon all used, and so none of them proves anything.
    is_foreign = values.size > 1 and values.itemsize > 1
    is_foreign &= not is_among(values, [evidence.expected, *evidence.stored()]).any()
    part = "" if evidence.wrong.all() else "partly "
    return Finding("unwritten", f"is {part}filled with {values[0]}") if is_zero or is_foreign else None


def partly_scaled(evidence: Evidence) -> Finding | None:
    """As when one part of a fused tensor was."""
    part = ArrayPair(evidence.expected[evidence.wrong], evidence.actual[evidence.wrong])
    found = None if evidence.wrong.all() else found_by(scaled_or_shifted, part)
    return Finding(found.cause, f"{found.detail} in some of its elements") if found else None


def faulty_merge(evidence: Evidence) -> Finding | None:
    """Judged on what was added to the base."""
    if (base := evidence.base()) is None:
        return None
    base, actual = base.astype(np.float64), evidence.actual.astype(np.float64)
    delta, found = evidence.expected.astype(np.float64) - base, actual - base
    if not delta.any():
        return None
    if not found.any():
        return Finding("not_merged", "equals the base")
    factor = (found * delta).sum() / (delta * delta).sum()
    is_telling = len(np.unique(delta[delta != 0])) > 2 and abs(factor - 1) > 0.02 and factor > 0
    step = float(finfo(evidence.actual.dtype).eps)
    if is_telling and np.allclose(actual, base + factor * delta, step, _SLACK * abs(factor * delta).max()):
        return Finding("scale", f"has its delta times {factor:.3g}")
    if delta.ndim > 1 and np.array_equal(found, delta.swapaxes(-1, -2).reshape(delta.shape)):
        return Finding("permuted", "has its delta transposed")
    return None


def _is_ordinary(values: Array) -> Array:
    """Code that cleans up the other values also leaves zeros."""
    sizes = np.abs(values.astype(np.float64))
    return np.asarray(np.isfinite(sizes) & (sizes >= float(finfo(values.dtype).smallest_normal)))
