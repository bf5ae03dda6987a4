"""The scale of each element of a quantised weight, for the oracle and the judge."""

import numpy as np

from shardcheck.models.quantisation import Scheme
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Tied
from shardcheck.tensors.dtypes import Array


def scale_of_each(scheme: Scheme, scales: Array, weight: Shape) -> Array:
    """As float32, in the weight's shape."""
    wide = (
        np.ldexp(np.float32(1), scales.astype(int) - 127)
        if scheme.kind == "mxfp4"
        else scales.astype(np.float32)
    )
    ties = [axis for axis in scheme.scales.axes if isinstance(axis, Tied)]
    if not ties:
        return np.broadcast_to(wide.reshape(()), weight)
    for own, tie in enumerate(ties):
        wide = wide.take(np.arange(weight[tie.axis]) // tie.ratio, own)
    return np.asarray(wide.transpose(np.argsort([tie.axis for tie in ties])))
