"""Whole rows, columns or other slices along one axis were moved, repeated or zeroed."""

import hashlib
import math
from typing import Any

import numpy as np

from shardcheck.checkpoints.commands.diff.distances import Tally
from shardcheck.checkpoints.commands.diff.numbers import is_zero
from shardcheck.checkpoints.commands.diff.sampling import Sampled, bands, read_band
from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.outputs import Output, permuted
from shardcheck.contract.dtypes import Array, itemsize

# Each slice takes some memory. This is twice the largest vocabularies.
_MAX_SLICES = 2**19
_MAX_RANGES = 64
_HASH_BYTES = 16
# A tensor of up to this many elements costs too little to need a sign that it is worth a look.
_SMALL = 2**16
_EDGE = 16
# Less may happen by chance: of changed elements, bytes in a repeated slice, and kinds of moved slices.
_LEAST_ELEMENTS, _LEAST_BYTES, _LEAST_KINDS = 4, 16, 8


def rearranged(a: Sampled, b: Sampled, tally: Tally) -> dict[str, Any] | None:
    """Of two tensors of one dtype and shape."""
    shape, dtype = a.whole.info
    if tally.held > 1 or not tally.first or not _is_promising(a, b, tally):
        return None
    index = [int(each) for each in np.unravel_index(tally.first[0], shape)]
    for axis in (axis for axis, length in enumerate(shape) if 1 < length <= _MAX_SLICES):
        # The line through the first difference must hold nothing new, which rules out most axes.
        old, new = _line(a.whole, index, axis), _line(b.whole, index, axis)
        blank, size = is_zero(new, dtype), math.prod(shape) // shape[axis]
        if not np.isin(new[~blank], old).all():
            continue
        if size > 1:
            (old, _), (new, blank) = _hashes(a.whole, axis), _hashes(b.whole, axis)
        before, after = np.split(np.unique(np.concatenate([old, new]), return_inverse=True)[1], 2)
        if hint := _explained(before, after, blank, size, size * itemsize(dtype)):
            return hint | {"axis": axis}
    return None


def _is_promising(a: Sampled, b: Sampled, tally: Tally) -> bool:
    """Moving keeps the sum, and the other faults nearly always leave an end as it was, or blank."""
    if math.prod(a.whole.info.shape) <= _SMALL or tally.surplus % 256**a.sample.itemsize == 0:
        return True
    is_plain = (a.sample == b.sample) | is_zero(b.sample, b.whole.info.dtype)
    return bool(is_plain[:_EDGE].all() or is_plain[-_EDGE:].all())


def _line(whole: Output, index: list[int], axis: int) -> Array:
    order = [*(other for other in range(len(index)) if other != axis), axis]
    turned = permuted(whole, order)
    start = int(np.ravel_multi_index([*(index[other] for other in order[:-1]), 0], turned.info.shape))
    return read_range(turned, start, start + turned.info.shape[-1])


def _hashes(whole: Output, axis: int) -> tuple[Array, Array]:
    """For each slice, a hash of all its bytes, and whether it is all zeros."""
    shape, dtype = whole.info
    hashes, blank = bytearray(shape[axis] * _HASH_BYTES), np.ones(shape[axis], bool)
    for band in bands(shape):
        start, count = band.offset[axis], band.extent[axis]
        pieces = np.moveaxis(read_band(whole, band).reshape(band.extent), axis, 0).reshape(count, -1)
        pieces = np.ascontiguousarray(pieces)
        blank[start : start + count] &= is_zero(pieces, dtype).all(axis=1)
        for number, piece in enumerate(pieces, start):
            place = slice(number * _HASH_BYTES, (number + 1) * _HASH_BYTES)
            chained = hashlib.sha256(hashes[place])
            chained.update(piece.data)
            hashes[place] = chained.digest()[:_HASH_BYTES]
    return np.frombuffer(hashes, f"V{_HASH_BYTES}"), blank


def _explained(before: Array, after: Array, blank: Array, size: int, nbytes: int) -> dict[str, Any] | None:
    """`before` and `after` have a number for each slice, the same for the same bytes."""
    changed = np.flatnonzero(before != after)
    if changed.size * size < _LEAST_ELEMENTS:
        return None
    if blank[changed].all():
        return {"kinds": ["zero_slices"], **_ranges(changed)}
    if named := _named_order(before, after):
        return named
    olds, news = (changed[np.argsort(side[changed], stable=True)] for side in (before, after))
    if np.array_equal(before[olds], after[news]):
        if len({*before[olds].tolist()}) < min(changed.size, _LEAST_KINDS) and nbytes < _LEAST_BYTES:
            return None
        return {"kinds": ["permute"], **_ranges(changed, olds[np.argsort(news)])}
    places = np.full(2 * before.size, -1)
    places[before] = np.arange(before.size)
    if nbytes >= _LEAST_BYTES and (places[after] >= 0).all():
        return {"kinds": ["repeat"], **_ranges(changed, places[after[changed]])}
    return None


def _named_order(before: Array, after: Array) -> dict[str, Any] | None:
    """Gate and up in each other's place, and the two ways to pair the rows of a rotary head."""
    count = before.size
    if count % 2 == 0 and np.array_equal(np.roll(before, count // 2), after):
        return {"kinds": ["swap_halves"]}
    for group in (group for group in range(4, count + 1, 2) if count % group == 0):
        for kind, split in (("interleave", (2, group // 2)), ("deinterleave", (group // 2, 2))):
            if np.array_equal(before.reshape(-1, *split).swapaxes(1, 2).ravel(), after):
                return {"kinds": [kind], "group": group}
    return None


def _ranges(changed: Array, sources: Array | None = None) -> dict[str, Any]:
    follows = np.diff(changed) == 1
    if sources is not None:
        follows &= np.diff(sources) == 1
    firsts = np.flatnonzero(np.append(True, ~follows))
    if firsts.size > _MAX_RANGES:
        return {"slices": changed.size}
    ranges = [
        {"start": int(changed[first]), "stop": int(changed[stop - 1]) + 1}
        | ({} if sources is None else {"from": int(sources[first])})
        for first, stop in zip(firsts, [*firsts[1:], changed.size], strict=True)
    ]
    return {"slices": changed.size, "ranges": ranges}
