"""Causes for a tensor of the right shape whose values were changed."""

import ml_dtypes
import numpy as np

from shardcheck.judge.diagnosis.evidence import Finding, bits, same
from shardcheck.judge.models.study import Study
from shardcheck.tensors.dtypes import FLOATS, NUMPY, Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import names_in


def padding(study: Study) -> Finding | None:
    if (study.want[study.wrong] < 0).all():
        return Finding("padding_not_zero", "has padding that is not zero")
    return None


def stale(study: Study) -> Finding | None:
    if "earlier" not in study.setting.case.origins:
        return None
    earlier = Evaluator(study.setting.case.origins["earlier"])(study.view)
    if same(earlier[study.wrong], study.actual[study.wrong]):
        return Finding("stale", "still holds the previous checkpoint's values")
    if same((_wide(earlier) + _wide(study.expected)).astype(earlier.dtype), study.actual):
        return Finding("stale", "holds the sum of the previous checkpoint and this one")
    return None


def unwritten(study: Study) -> Finding | None:
    values = np.unique(bits(study.actual)[study.wrong])
    if values.size > 1 or (study.wrong.sum() < 3 and values[0]):
        return None
    part = "" if study.wrong.all() else "partly "
    return Finding("unwritten", f"is {part}filled with {study.actual[study.wrong][0]}")


def rounded(study: Study) -> Finding | None:
    """Also for a tensor that has another dtype."""
    expected, actual, setting = study.expected, _wide(study.actual), study.setting
    if not same(expected, study.actual) and same(_wide(expected), actual):
        return Finding("dtype_changed", f"has the right values as {study.actual.dtype}, not {expected.dtype}")
    tensors = setting.conversion.target.model.tensors
    is_kept = all(name in tensors and tensors[name].keeps_dtype for name in names_in(study.view))
    for dtype in ("bfloat16", "float16", "float32"):
        if same(_wide(expected.astype(NUMPY[dtype])), actual):
            why = f", though the model keeps it in {expected.dtype}" * (
                is_kept or expected.dtype.kind in "iu"
            )
            return Finding("dtype_changed", f"was cast to {dtype}{why}")
    if "output_dtype" not in setting.case.request or expected.dtype.name not in FLOATS:
        return None
    stored = Evaluator(setting.case.origins["stored"])(study.view)
    if stored.dtype.name != "float32" or expected.dtype.name == "float32":
        return None
    if same(_wide(stored), actual):
        return Finding("cast_skipped", f"was never rounded to {expected.dtype}")
    towards_zero = bits(expected) - (abs(_wide(expected)) > abs(_wide(stored))).astype(np.uint16)
    if same(_wide(towards_zero.view(expected.dtype)), actual):
        return Finding("cast_truncated", f"was rounded to {expected.dtype} towards zero")
    return None


def arithmetic(study: Study) -> Finding | None:
    expected, actual = _wide(study.expected)[study.wrong], _wide(study.actual)[study.wrong]
    if (
        study.expected.dtype.name not in FLOATS
        or len(np.unique(expected)) < 4
        or not np.isfinite(actual).all()
    ):
        return None
    slack = 2 * float(ml_dtypes.finfo(study.actual.dtype).eps) * (abs(actual) + abs(expected))
    factor, offset = (actual * expected).sum() / (expected * expected).sum(), np.median(actual - expected)
    is_scaled, is_offset = (
        (abs(actual - fit) <= slack).all() for fit in (factor * expected, expected + offset)
    )
    if is_scaled and not is_offset and abs(factor - 1) > 0.02:
        return Finding("scale", f"is {factor:.3g} times what it should be")
    if is_offset and not is_scaled:
        return Finding("offset", f"is off by {offset:+.2g} in each element")
    return None


def _wide(array: Array) -> Array:
    return array.real.astype(np.float64)
