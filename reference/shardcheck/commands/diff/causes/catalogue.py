"""The causes, in the order in which they are tried."""

from typing import Any

from shardcheck.checkpoints.tensors.outputs import cast
from shardcheck.commands.diff.causes.constants import filled, scaled_or_shifted
from shardcheck.commands.diff.causes.padding import padded
from shardcheck.commands.diff.causes.slices import rearranged
from shardcheck.commands.diff.distances import Tally
from shardcheck.commands.diff.sampling import Sampled, sample_of
from shardcheck.tensors.dtypes import FLOATS, itemsize


def find_cause(a: Sampled, b: Sampled, tally: Tally | None) -> dict[str, Any] | None:
    """There is no tally if the shapes differ."""
    if tally and not (tally.max_absolute or tally.not_finite):
        # Only the dtypes or the signs of zeros differ.
        return None
    if tally and (cause := filled(a, b)):
        return cause
    cause = scaled_or_shifted(a, b, tally.fits) if tally else None
    if not cause and (pair := _in_one_dtype(a, b)):
        cause = rearranged(*pair, tally) if tally else padded(*pair)
    if cause and a.whole.info.dtype != b.whole.info.dtype:
        cause["kinds"].append("cast")
    return cause


def _in_one_dtype(a: Sampled, b: Sampled) -> tuple[Sampled, Sampled] | None:
    """The narrower of two floats, since a cast to it may have lost digits."""
    first, second = a.whole.info.dtype, b.whole.info.dtype
    if first == second:
        return a, b
    if first not in FLOATS or second not in FLOATS:
        return None
    narrows = itemsize(second) <= itemsize(first)
    whole = cast(a.whole, second) if narrows else cast(b.whole, first)
    recast = Sampled(whole, sample_of(whole))
    return (recast, b) if narrows else (a, recast)
