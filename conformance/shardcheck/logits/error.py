"""How far two sets of logits are apart, and how far is too far. docs/reference/engines.md has the figures."""

import numpy as np

from shardcheck.tensors.dtypes import Array

TOLERANCE = 2e-2
# A case sees a fault only if that moves its logits by this much.
SHOWS = 4 * TOLERANCE


def error(expected: Array, actual: Array) -> float:
    """The greatest difference, in standard deviations of the expected logits. Infinite if it is no number."""
    return float(np.nan_to_num(np.abs(actual - expected).max() / expected.std(), nan=np.inf, posinf=np.inf))
