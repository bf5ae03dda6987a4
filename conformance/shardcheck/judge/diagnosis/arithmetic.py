"""Causes for elements that are in the right place with a changed value."""

import ml_dtypes
import numpy as np

from shardcheck.judge.diagnosis.evidence import Evidence, Finding, bits, same
from shardcheck.tensors.dtypes import FLOATS, NUMPY, Array

_DETOURS = ("float32", "float16", "bfloat16", "float64", "int32", "int16", "uint16", "int8", "uint8")


def special_values(evidence: Evidence) -> Finding | None:
    if evidence.expected.dtype.name not in (*FLOATS, "complex64"):
        return None
    expected, actual = (_real(tensor[evidence.wrong]) for tensor in (evidence.expected, evidence.actual))
    changed = bits(expected) != bits(actual)
    tiny = float(ml_dtypes.finfo(expected.dtype).smallest_normal)
    expected, actual = expected[changed].astype(np.float64), actual[changed].astype(np.float64)
    requieted = np.isnan(expected) & np.isnan(actual)
    flushed = (np.abs(expected) < tiny) & ((expected != 0) | np.signbit(expected)) & (actual == 0)
    # One lone zero may just as well never have been written, unless it only lost its sign among right values.
    unsigned = (expected == 0) & (actual == 0) & (evidence.wrong.size > 2 * evidence.wrong.sum())
    flushed = flushed & (changed.sum() > 1) | unsigned
    # If all such values are lost while the others arrive, it is no accident.
    all_lost = evidence.wrong[~np.isfinite(evidence.expected)].all()
    singled_out = ~np.isfinite(expected) & (all_lost and 2 < evidence.wrong.sum() < evidence.wrong.size)
    return Finding("special_values") if (requieted | flushed | singled_out).all() else None


def detour(evidence: Evidence) -> Finding | None:
    expected = evidence.expected
    # Zeros alone may just as well never have been written.
    if not bits(evidence.actual)[evidence.wrong].any():
        return None
    for dtype in _DETOURS:
        if same(expected.astype(NUMPY[dtype]).astype(expected.dtype), evidence.actual):
            return Finding("dtype_changed", f"they are what a trip through {dtype} gives")
    return None


def scaled(evidence: Evidence) -> Finding | None:
    if evidence.expected.dtype.name not in FLOATS:
        return None
    factor = _factor(evidence.expected.astype(np.float64), evidence.actual.astype(np.float64), evidence)
    return Finding("scale", f"they are {factor:.4g} times what they should be") if factor else None


def adapter_scale(evidence: Evidence) -> Finding | None:
    """A loaded adapter's scale is one number, which shows no factor unless its name says what it is."""
    if not evidence.name.endswith(".scale"):
        return None
    factor = float(evidence.actual / evidence.expected)
    return detour(evidence) or Finding("scale", f"it is {factor:.4g} times what it should be")


def faulty_merge(evidence: Evidence) -> Finding | None:
    """Judged on what was added to the base."""
    target = evidence.target
    base = evidence.scene.sources.get(target.logical_tensor_id) if target else None
    if target is None or base is None or base.shape != target.global_shape:
        return None
    under = np.where(evidence.places < 0, 0, base.astype(np.float64).ravel()[evidence.places])
    wanted, added = (tensor.astype(np.float64) - under for tensor in (evidence.expected, evidence.actual))
    if not added.any():
        return Finding("not_merged", "it is the base model's tensor, unchanged")
    if factor := _factor(wanted, added, evidence):
        return Finding("scale", f"what was added to the base is {factor:.4g} times what it should be")
    if wanted.ndim == 2 and np.array_equal(wanted.T.reshape(wanted.shape), added):
        return Finding("permuted", "what was added to the base is transposed")
    return None


def _factor(expected: Array, actual: Array, evidence: Evidence) -> float | None:
    """One factor for the whole tensor, shown by enough different values."""
    if len(np.unique(expected[expected != 0])) < 3 or not np.isfinite([expected, actual]).all():
        return None
    factor = float((actual * expected).sum() / (expected * expected).sum())
    rounding = float(ml_dtypes.finfo(evidence.actual.dtype).eps) * np.abs(evidence.actual.astype(np.float64))
    fits = (np.abs(actual - factor * expected) <= rounding + 1e-6 * np.abs(actual)).all()
    # Values that count upwards in a narrow dtype are nearly a multiple of their neighbours too.
    is_exact = np.array_equal(actual, factor * expected)
    is_credible = is_exact or not evidence.scene.only_moves
    return factor if fits and is_credible and abs(factor - 1) > 0.02 and factor > 0 else None


def _real(values: Array) -> Array:
    return values.view(np.float32) if values.dtype == np.complex64 else values
