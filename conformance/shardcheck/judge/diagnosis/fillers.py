"""Causes for elements that hold filler instead of data, or data instead of filler."""

import ml_dtypes
import numpy as np

from shardcheck.judge.diagnosis.evidence import Evidence, Finding, bits
from shardcheck.tensors.dtypes import FLOATS, Array

# In narrower dtypes, a few values are soon all used, and so none of them proves anything.
_TELLING_SIZE = 2


def dirty_padding(evidence: Evidence) -> Finding | None:
    if (evidence.places[evidence.wrong] < 0).all():
        return Finding("padding_not_zero", "they are all in the target's padding")
    return None


def leaked_padding(evidence: Evidence, values: Array | None = None) -> Finding | None:
    """Fixtures fill padding with a value that no tensor has."""
    values = evidence.actual[evidence.wrong] if values is None else values
    if "source_padding" not in evidence.scene.case.features or values.itemsize < _TELLING_SIZE:
        return None
    stored = [
        bits(payload).ravel() for _, payload in evidence.scene.fragments if payload.dtype == values.dtype
    ]
    if not stored:
        return None
    filler: Array = np.setdiff1d(np.concatenate(stored), _data(evidence, values))
    if count := np.isin(bits(values), filler).sum():
        return Finding("padding_leaked", f"{count} of them hold the value that fills the stored padding")
    return None


def unwritten(evidence: Evidence) -> Finding | None:
    """One value throughout, which is zero or else comes from nowhere."""
    values = evidence.actual[evidence.wrong]
    if not evidence.scene.only_moves or len(np.unique(bits(values))) > 1:
        return None
    if values.dtype.name in FLOATS and not _is_ordinary(evidence.expected[evidence.wrong]).any():
        return None
    is_zero = not bits(values).any()
    is_foreign = values.size > 1 and not np.isin(bits(values[:1]), _data(evidence, values)).any()
    if (is_zero and (values.dtype != bool or values.size > 4)) or (
        is_foreign and values.itemsize >= _TELLING_SIZE
    ):
        return Finding("unwritten", f"they all hold {values[0]}")
    return None


def unmasked_tail(evidence: Evidence) -> Finding | None:
    """Blocks are named like `3/targets/labels`, beside their mask."""
    mask = evidence.scene.case.tensors.get(evidence.name.rpartition("/")[0] + "/position_mask")
    if mask is None or evidence.wrong[mask].any():
        return None
    return Finding("tail_not_masked", "they are all in slots past the end of the sequence")


def _is_ordinary(values: Array) -> Array:
    """Code that cleans up the other values also leaves zeros."""
    sizes = np.abs(values.astype(np.float64))
    return np.asarray(np.isfinite(sizes) & (sizes >= float(ml_dtypes.finfo(values.dtype).smallest_normal)))


def _data(evidence: Evidence, like: Array) -> Array:
    tensors = [*evidence.scene.sources.values(), *evidence.scene.case.tensors.values()]
    return np.concatenate([bits(tensor).ravel() for tensor in tensors if tensor.dtype == like.dtype])
