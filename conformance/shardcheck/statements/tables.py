"""The two tables that statements run against, and what their keys mean."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from shardcheck.layouts.layout import Layout
from shardcheck.tensors.boxes import Box, Shape

# Optimizer state with the shape of its weight, and the step counters that go with it.
STATE_SUFFIXES = (".w_0", ".moment1_0", ".moment2_0")
COUNTER_SUFFIXES = (".beta1_pow_acc_0", ".beta2_pow_acc_0")
SUFFIXES = STATE_SUFFIXES + COUNTER_SUFFIXES


class Sharded(NamedTuple):
    """A row of a table. Only the fused macros look at `shards`; none means one whole shard."""

    shape: Shape
    dtype: str
    shards: Sequence[Box] = ()


def split_key(key: str) -> tuple[str, str]:
    """The name that statements use for a key, and its optimizer suffix if it has one."""
    if not key.endswith(SUFFIXES):
        return key, ""
    dot = key.rindex(".")
    return key[:dot], key[dot:]


def cuts_in_layout(layout: Layout, key: str, axis: int, rank: int) -> int:
    """Into how many parts a layout will cut an axis, known before the tensor's shape is."""
    if boxes := [box for box in layout.box if box.tensor == key]:
        return len({box.offset[axis] if box.offset and axis < len(box.offset) else 0 for box in boxes})
    cuts = (cut for rule in layout.shard_rules(key) for cut in rule.dims.items())
    return math.prod(layout.sizes[name] for name, dim in cuts if dim % rank == axis)
