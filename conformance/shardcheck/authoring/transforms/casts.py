"""Casts, and which of them a golden may depend on."""

import numpy as np

from shardcheck.tensors.dtypes import NUMPY, Array, finfo


def cast(values: Array, dtype: str) -> Array:
    if values.dtype == NUMPY[dtype]:
        return values
    with np.errstate(all="ignore"):
        return values.astype(np.float64).astype(NUMPY[dtype])


def cast_is_portable(values: Array, dtype: str) -> bool:
    """Whether libraries agree on the result: the values are finite and exact in float32, and fit an fp8."""
    if values.dtype.kind == "c":
        return False
    with np.errstate(all="ignore"):
        single = values.astype(np.float32)
        # Python compares an integer with a float exactly, where NumPy would round it first.
        wide = values if values.dtype.kind in "iu" else values.astype(np.float64)
    if not np.isfinite(single).all() or single.tolist() != wide.tolist():
        return False
    return not dtype.startswith("float8") or bool((np.abs(single) <= float(finfo(NUMPY[dtype]).max)).all())
