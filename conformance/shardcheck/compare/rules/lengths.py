"""These rules find a tensor that is longer on one side: it was padded, or joined with its replicas."""

from operator import le

import numpy as np

from shardcheck.compare.causes import Hint
from shardcheck.compare.numbers import is_constant, is_zero
from shardcheck.compare.pair import Pair
from shardcheck.compare.rules.slices import MAX_SLICES, slice_hashes
from shardcheck.compare.tensor import bands
from shardcheck.tensors.boxes import Box


def replicated(pair: Pair) -> Hint | None:
    """B holds each of A's slices several times, along one of its axes or along a new first one."""
    a, b = pair.a, pair.b
    copies, rest = divmod(b.size, max(a.size, 1))
    if (
        copies < 2
        or rest
        or not a.size
        or a.sample[0] != b.sample[0]
        or (a.size > 1 and is_constant(a.sample))
    ):
        return None
    is_stacked = b.shape[1:] == a.shape
    longer = [axis for axis, lengths in enumerate(zip(a.shape, b.shape, strict=False)) if len({*lengths}) > 1]
    if not (is_stacked or (len(a.shape) == len(b.shape) and len(longer) == 1)):
        return None
    axis = 0 if is_stacked else longer[0]
    if b.shape[axis] > MAX_SLICES:
        return None
    old, new = slice_hashes(a, None if is_stacked else axis)[0], slice_hashes(b, axis)[0]
    is_same = np.array_equal(np.sort(np.tile(old, copies)), np.sort(new))
    return {"kinds": ["replicate"], "axis": axis, "copies": copies} if is_same else None


def padded(pair: Pair) -> Hint | None:
    """One side is the other with more at the end of some axes."""
    grew = all(map(le, pair.a.shape, pair.b.shape))
    small, large = (pair.a, pair.b) if grew else (pair.b, pair.a)
    fits = small.shape != large.shape and len(small.shape) == len(large.shape)
    # A constant begins any longer one.
    if not (fits and all(map(le, small.shape, large.shape))) or is_constant(small.sample):
        return None
    with_zeros = True
    for band in bands(large.shape):
        held = large.read_band(band)
        extent = tuple(min(length, size - at) for at, length, size in zip(*band, small.shape, strict=True))
        is_blank, content = is_zero(held, large.dtype), tuple(map(slice, extent))
        if min(extent) > 0:
            if not np.array_equal(held[content], small.read_band(Box(band.offset, extent))):
                return None
            is_blank[content] = True
        with_zeros &= bool(is_blank.all())
    return {"kinds": ["pad" if grew else "trim"], "with_zeros": with_zeros}
