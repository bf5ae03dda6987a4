"""Whole rows, columns or other slices along one axis were moved, repeated or zeroed."""

import hashlib
import math
import random
from collections.abc import Iterator

import numpy as np

from shardcheck.compare.causes import Hint
from shardcheck.compare.numbers import is_zero, same_bits
from shardcheck.compare.pair import Pair, Scan
from shardcheck.compare.tensor import Tensor, bands
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import FLOAT4_PAIR, Array, itemsize

# Each slice takes some memory. This is twice the largest vocabularies.
MAX_SLICES = 2**19
_MAX_RANGES = 64
_HASH_BYTES = 16
# A tensor of up to this many elements costs too little to need a sign that it is worth a look.
_SMALL = 2**16
_EDGE = 16
_PROBES = 8
# Less may happen by chance: of changed elements, bytes in a repeated slice, and kinds of moved slices.
_LEAST_ELEMENTS, _LEAST_BYTES, _LEAST_KINDS = 4, 16, 8


def rearranged(pair: Pair) -> Hint | None:
    a, b, scan = pair.a, pair.b, pair.scan
    shape, dtype = a.info
    if dtype == FLOAT4_PAIR or not scan or scan.first is None or not _is_promising(a, b, scan):
        return None
    index = [int(each) for each in np.unravel_index(scan.first, shape)]
    for axis in (axis for axis, length in enumerate(shape) if 1 < length <= MAX_SLICES):
        if named := _found_by_probes(a, b, index, axis, scan):
            return named | {"axis": axis}
        # The line through the first difference must hold nothing new, which rules out most axes.
        old, new = _line(a, index, axis), _line(b, index, axis)
        was_blank, blank, size = is_zero(old, dtype), is_zero(new, dtype), math.prod(shape) // shape[axis]
        if not np.isin(new[~blank], old).all():
            continue
        if size > 1:
            (old, was_blank), (new, blank) = slice_hashes(a, axis), slice_hashes(b, axis)
        before, after = np.split(np.unique(np.concatenate([old, new]), return_inverse=True)[1], 2)
        if hint := _explained(before, after, blank & ~was_blank, size, size * itemsize(dtype)):
            return hint | {"axis": axis}
    return None


def _is_promising(a: Tensor, b: Tensor, scan: Scan) -> bool:
    """Moving keeps the sum, and the other faults nearly always leave an end as it was, or blank."""
    if a.size <= _SMALL or scan.keeps_sum:
        return True
    is_plain = (a.sample == b.sample) | is_zero(b.sample, b.dtype)
    return bool(is_plain[:_EDGE].all() or is_plain[-_EDGE:].all())


def _line(whole: Tensor, index: list[int], axis: int) -> Array:
    order = [*(other for other in range(len(index)) if other != axis), axis]
    turned = whole.permuted(order)
    start = int(np.ravel_multi_index([*(index[other] for other in order[:-1]), 0], turned.shape))
    return turned.read(start, start + turned.shape[-1])


def _found_by_probes(a: Tensor, b: Tensor, index: list[int], axis: int, scan: Scan) -> Hint | None:
    """A few elements may propose a well-known order. Comparing is then far quicker than hashing."""
    shape = a.shape
    if a.size <= _SMALL or scan.different < _LEAST_ELEMENTS or not scan.keeps_sum:
        return None

    def element(whole: Tensor, place: int) -> bytes:
        start = int(np.ravel_multi_index([*index[:axis], place, *index[axis + 1 :]], shape))
        return whole.read(start, start + 1).tobytes()

    # Evenly spaced places could all be among those that an order leaves alone.
    places = random.Random(0).choices(range(shape[axis]), k=_PROBES)
    probes = {place: element(b, place) for place in places}
    for named, sources in _named_orders(shape[axis]):
        if all(element(a, sources[place]) == bits for place, bits in probes.items()):
            return named if _is_moved(a, b, axis, sources) else None
    return None


def _is_moved(a: Tensor, b: Tensor, axis: int, sources: Array) -> bool:
    """Whether each slice of B is A's at its source. Quick if neighbours come from just a few places."""
    rooms = a.room_for_band(), b.room_for_band()
    for band in bands(b.shape):
        start, count = band.offset[axis], band.extent[axis]
        wanted, found = sources[start : start + count], b.read_band(band, rooms[1])
        for block in np.unique(wanted // count):
            places = np.flatnonzero(wanted // count == block)
            first, last = int(wanted[places].min()), int(wanted[places].max())
            offset, extent = list(band.offset), list(band.extent)
            offset[axis], extent[axis] = first, last + 1 - first
            held = a.read_band(Box(tuple(offset), tuple(extent)), rooms[0])
            if not same_bits(_picked(held, wanted[places] - first, axis), _picked(found, places, axis)):
                return False
    return True


def _picked(bits: Array, places: Array, axis: int) -> Array:
    """Those slices, flat."""
    is_all = np.array_equal(places, np.arange(bits.shape[axis]))
    return (bits if is_all else bits.take(places, axis)).ravel()


def slice_hashes(whole: Tensor, axis: int | None) -> tuple[Array, Array]:
    """For each slice, a hash of all its bytes, and whether it is all zeros. With no axis, it is one slice."""
    length, dtype = 1 if axis is None else whole.shape[axis], whole.dtype
    hashes, blank, room = bytearray(length * _HASH_BYTES), np.ones(length, bool), whole.room_for_band()
    for band in bands(whole.shape):
        start, count = (0, 1) if axis is None else (band.offset[axis], band.extent[axis])
        held = whole.read_band(band, room)
        pieces = (np.moveaxis(held, axis, 0) if axis else held).reshape(count, -1)
        pieces = np.ascontiguousarray(pieces)
        blank[start : start + count] &= is_zero(pieces, dtype).all(axis=1)
        for number, piece in enumerate(pieces, start):
            place = slice(number * _HASH_BYTES, (number + 1) * _HASH_BYTES)
            chained = hashlib.sha256(hashes[place])
            chained.update(piece.data)
            hashes[place] = chained.digest()[:_HASH_BYTES]
    return np.frombuffer(hashes, f"V{_HASH_BYTES}"), blank


def _explained(before: Array, after: Array, blank: Array, size: int, nbytes: int) -> Hint | None:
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


def _named_orders(count: int) -> Iterator[tuple[Hint, Array]]:
    """Gate and up in each other's place, and the two ways to pair the rows of a rotary head.

    Each comes with the source of every slice.
    """
    places = np.arange(count)
    if count % 2 == 0:
        yield {"kinds": ["swap_halves"]}, np.roll(places, count // 2)
    for group in (group for group in range(4, count + 1, 2) if count % group == 0):
        for kind, split in (("interleave", (2, group // 2)), ("deinterleave", (group // 2, 2))):
            yield {"kinds": [kind], "group": group}, places.reshape(-1, *split).swapaxes(1, 2).ravel()


def _ranges(changed: Array, sources: Array | None = None) -> Hint:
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
