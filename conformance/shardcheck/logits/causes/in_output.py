"""Causes that the logits alone confirm, with no reference to change."""

from collections.abc import Iterator

import numpy as np

from shardcheck.logits.causes.suspect import Cause
from shardcheck.logits.error import TOLERANCE, error
from shardcheck.tensors.dtypes import Array


def output_cause(expected: Array, actual: Array) -> Cause | None:
    for text, undone in _undone(expected, actual):
        if (size := error(expected, undone)) <= TOLERANCE:
            return Cause("output", text, f"with that undone, they agree to {size:.1e}")
    return None


def _undone(expected: Array, actual: Array) -> Iterator[tuple[str, Array]]:
    if factor := float((actual * expected).sum() / np.square(expected).sum()):
        yield f"the logits are multiplied by {factor:.3g}", actual / factor
    shift = (actual - expected).mean(-1, keepdims=True)
    yield "each position's logits are shifted together, as log-probabilities are", actual - shift
