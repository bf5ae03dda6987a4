"""This rule finds how a weight was dequantised wrongly."""

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.corpus.scales import scale_of_each
from shardcheck.judge.models.evidence import ModelTensor
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import names_in

# A few roundings to bfloat16.
_SLACK = 2**-6


def dequantised(tensor: ModelTensor) -> Finding | None:
    """Also for a tensor that has another dtype."""
    conversion, stored = tensor.scene.conversion, tensor.scene.case.origins["stored"]
    schemes, names = conversion.source.model.schemes, {*names_in(tensor.view)}
    if conversion.target.model.schemes or not (names and names <= schemes.keys()):
        return None
    if tensor.a.shape != tensor.b.shape or tensor.is_only_cast:
        return None
    grids = {name: stored[schemes[name].scales.name(name)] for name in names}
    each = {name: scale_of_each(schemes[name], grid, stored[name].shape) for name, grid in grids.items()}
    scales = Evaluator(each, np.array(1.0))(tensor.view).astype(np.float64)
    actual, codes = tensor.actual.astype(np.float64), tensor.expected.astype(np.float64) / scales
    if np.array_equal(actual, codes):
        return Finding("scales_dropped", "holds its codes, with no scale applied")
    with np.errstate(over="ignore"):
        if np.allclose(actual, (codes / scales).astype(tensor.actual.dtype).astype(np.float64), _SLACK, 0):
            return Finding("scales_inverted", "was divided by its scales")
    kind = schemes[min(names)].kind
    if np.array_equal(actual == 0, codes == 0) and _are_among(actual[codes != 0] / codes[codes != 0], scales):
        return Finding("scales_misplaced", "has some blocks under another block's scale")
    return None if kind.startswith("fp8") else _misread(actual / scales, codes)


def _misread(found: Array, codes: Array) -> Finding | None:
    for axis in (-1, -2):
        got, wanted = (np.moveaxis(array, axis, -1) for array in (found, codes))
        if not got.shape[-1] % 8 and (np.sort(got.reshape(-1, 8)) == np.sort(wanted.reshape(-1, 8))).all():
            return Finding("packing_misread", "has the nibbles of each word in the wrong order")
    if len(offsets := np.unique(found - codes)) == 1:
        return Finding("packing_misread", f"has zero points that are off by {-offsets[0]:+g}")
    if np.array_equal(found, found.round()) and abs(found).max() < 24:
        return Finding("packing_misread", "has the right scales, on other codes or zero points")
    return None


def _are_among(factors: Array, scales: Array) -> bool:
    return bool(np.isin(np.unique(factors), scales).all())
