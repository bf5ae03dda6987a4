"""The judge adds these rules to the engine in `shardcheck.compare`, since it knows a model case's views."""

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.engine import Rule, found_by
from shardcheck.compare.numbers import same
from shardcheck.compare.pair import ArrayPair
from shardcheck.compare.rules.precision import narrowed_on_the_way
from shardcheck.judge.diagnosis import values
from shardcheck.judge.diagnosis.evidence import of_values
from shardcheck.judge.models import adapters, optimizer, places, quantised
from shardcheck.judge.models.evidence import ModelTensor


def _stale(tensor: ModelTensor) -> Finding | None:
    if "earlier" not in tensor.scene.case.origins:
        return None
    earlier = tensor.made_of("earlier").astype(tensor.actual.dtype)
    if same(earlier[tensor.wrong], tensor.actual[tensor.wrong]):
        return Finding("stale", "still holds the previous checkpoint's values")
    if same(
        (earlier.astype(np.float64) + tensor.expected.astype(np.float64)).astype(earlier.dtype), tensor.actual
    ):
        return Finding("stale", "holds the sum of the previous checkpoint and this one")
    return None


def _faulty_cast(tensor: ModelTensor) -> Finding | None:
    """How a declared cast went wrong shows only against what was stored."""
    for stored in tensor.stored() if "output_dtype" in tensor.scene.case.request else ():
        if stored.dtype != tensor.expected.dtype:
            return found_by(narrowed_on_the_way, ArrayPair(stored, tensor.actual))
    return None


FIRST: tuple[Rule[ModelTensor], ...] = (
    of_values(optimizer.step, values.dirty_padding, _stale, adapters.saved_ignored, values.faulty_merge),
    of_values(adapters.other_delta, adapters.other_mix),
    of_values(_faulty_cast, optimizer.state, places.own_shards_moved),
    quantised.dequantised,
    values.lost_padding,
    values.one_shard,
    values.uncast,
)
LAST: tuple[Rule[ModelTensor], ...] = (
    of_values(values.partly_unwritten, places.other_share, places.misplaced, values.partly_scaled),
    places.other_cut,
)
