"""Whole rows, columns or other slices along one axis were moved, repeated or zeroed."""

import hashlib
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.outputs import Output, permuted
from shardcheck.commands.diff.distances import Tally
from shardcheck.commands.diff.numbers import is_zero, same_bits
from shardcheck.commands.diff.sampling import Sampled, bands, read_band, room_for_band
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import Array, itemsize

# Each slice takes some memory. This is twice the largest vocabularies.
_MAX_SLICES = 2**19
_MAX_RANGES = 64
_HASH_BYTES = 16
# A tensor of up to this many elements costs too little to need a sign that it is worth a look.
_SMALL = 2**16
_EDGE = 16
_PROBES = 8
# Less may happen by chance: of changed elements, bytes in a repeated slice, and kinds of moved slices.
_LEAST_ELEMENTS, _LEAST_BYTES, _LEAST_KINDS = 4, 16, 8


def rearranged(a: Sampled, b: Sampled, tally: Tally) -> dict[str, Any] | None:
    """Of two tensors of one dtype and shape."""
    shape, dtype = a.whole.info
    if tally.held > 1 or not tally.first or not _is_promising(a, b, tally):
        return None
    index = [int(each) for each in np.unravel_index(tally.first[0], shape)]
    for axis in (axis for axis, length in enumerate(shape) if 1 < length <= _MAX_SLICES):
        if named := _found_by_probes(a.whole, b.whole, index, axis, tally):
            return named | {"axis": axis}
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


def _found_by_probes(
    a: Output, b: Output, index: list[int], axis: int, tally: Tally
) -> dict[str, Any] | None:
    """A few elements may propose a well-known order. Comparing is then far quicker than hashing."""
    shape, dtype = a.info
    if (
        math.prod(shape) <= _SMALL
        or tally.different < _LEAST_ELEMENTS
        or tally.surplus % 256 ** itemsize(dtype)
    ):
        return None

    def element(whole: Output, place: int) -> bytes:
        start = int(np.ravel_multi_index([*index[:axis], place, *index[axis + 1 :]], shape))
        return read_range(whole, start, start + 1).tobytes()

    # Evenly spaced places could all be among those that an order leaves alone.
    places = random.Random(0).choices(range(shape[axis]), k=_PROBES)
    probes = {place: element(b, place) for place in places}
    for named, sources in _named_orders(shape[axis]):
        if all(element(a, sources[place]) == bits for place, bits in probes.items()):
            return named if _is_moved(a, b, axis, sources) else None
    return None


def _is_moved(a: Output, b: Output, axis: int, sources: Array) -> bool:
    """Whether each slice of B is A's at its source. Quick if neighbours come from just a few places."""
    rooms = room_for_band(a), room_for_band(b)
    for band in bands(b.info.shape):
        start, count = band.offset[axis], band.extent[axis]
        wanted, found = sources[start : start + count], read_band(b, band, rooms[1]).reshape(band.extent)
        for block in np.unique(wanted // count):
            places = np.flatnonzero(wanted // count == block)
            first, last = int(wanted[places].min()), int(wanted[places].max())
            offset, extent = list(band.offset), list(band.extent)
            offset[axis], extent[axis] = first, last + 1 - first
            held = read_band(a, Box(tuple(offset), tuple(extent)), rooms[0]).reshape(extent)
            if not same_bits(_picked(held, wanted[places] - first, axis), _picked(found, places, axis)):
                return False
    return True


def _picked(bits: Array, places: Array, axis: int) -> Array:
    """Those slices, flat."""
    is_all = np.array_equal(places, np.arange(bits.shape[axis]))
    return (bits if is_all else bits.take(places, axis)).ravel()


def _hashes(whole: Output, axis: int) -> tuple[Array, Array]:
    """For each slice, a hash of all its bytes, and whether it is all zeros."""
    shape, dtype = whole.info
    hashes, blank = bytearray(shape[axis] * _HASH_BYTES), np.ones(shape[axis], bool)
    room = room_for_band(whole)
    for band in bands(shape):
        start, count = band.offset[axis], band.extent[axis]
        pieces = np.moveaxis(read_band(whole, band, room).reshape(band.extent), axis, 0).reshape(count, -1)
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
    for named, sources in _named_orders(before.size):
        if np.array_equal(before[sources], after):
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


def _named_orders(count: int) -> Iterator[tuple[dict[str, Any], Array]]:
    """Gate and up in each other's place, and the two ways to pair the rows of a rotary head.

    Each comes with the source of every slice.
    """
    places = np.arange(count)
    if count % 2 == 0:
        yield {"kinds": ["swap_halves"]}, np.roll(places, count // 2)
    for group in (group for group in range(4, count + 1, 2) if count % group == 0):
        for kind, split in (("interleave", (2, group // 2)), ("deinterleave", (group // 2, 2))):
            yield {"kinds": [kind], "group": group}, places.reshape(-1, *split).swapaxes(1, 2).ravel()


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
