"""One side is the other with more at the end of some axes."""

from operator import le
from typing import Any

import numpy as np

from shardcheck.commands.diff.numbers import is_zero
from shardcheck.commands.diff.sampling import Sampled, bands, is_constant, read_band
from shardcheck.tensors.boxes import Box


def padded(a: Sampled, b: Sampled) -> dict[str, Any] | None:
    """Of two tensors of one dtype."""
    grew = all(map(le, a.whole.info.shape, b.whole.info.shape))
    (small, sample), (large, _) = (a, b) if grew else (b, a)
    inner, (outer, dtype) = small.info.shape, large.info
    fits = len(inner) == len(outer) and all(map(le, inner, outer))
    # A constant begins any longer one.
    if not fits or is_constant(sample):
        return None
    with_zeros = True
    for band in bands(outer):
        held = read_band(large, band).reshape(band.extent)
        extent = tuple(min(length, size - start) for start, length, size in zip(*band, inner, strict=True))
        is_blank, content = is_zero(held, dtype), tuple(map(slice, extent))
        if min(extent) > 0:
            if not np.array_equal(held[content], read_band(small, Box(band.offset, extent)).reshape(extent)):
                return None
            is_blank[content] = True
        with_zeros &= bool(is_blank.all())
    return {"kinds": ["pad" if grew else "trim"], "with_zeros": with_zeros}
