"""Whether tensors of one shape differ, and by how much, in one pass over their bytes."""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shardcheck.checkpoints.engine.pairing import Visit, side_by_side
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.compare.intervals import Fits, fits_of
from shardcheck.compare.numbers import (
    FIT_FLOAT32,
    as_float32,
    numbers,
    same_bits,
    shown,
    unpaired,
    widened,
)
from shardcheck.compare.value_pairs import SeenPairs
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import FLOAT4_PAIR, Array

# Numbers are widened this many at a time, few enough for the cache, yet with few turns at the GIL.
_SLICE_ELEMENTS = 2**19
# Working on elements one by one takes about 100 bytes for each.
_PICKED_ELEMENTS = 2**17
# With fewer differences than this in a slice, picking them out is quicker than working on all of it.
_MANY = 2**12
# No more pairs of values than this are kept for a tensor.
_MAX_PAIRS = 2**18


class Tolerance(NamedTuple):
    """Elements agree if |a - b| <= absolute + relative * |b|, as in `torch.allclose`, or if both are NaN."""

    absolute: float
    relative: float


@dataclass(slots=True)
class Tally:
    """The differences in a tensor, or in a part of it."""

    # How many values an element holds.
    held: int = 1
    different: int = 0
    beyond: int = 0
    not_finite: int = 0
    max_absolute: float = 0.0
    max_relative: float = 0.0
    # The position of the first value beyond the tolerance, and both sides' texts of it.
    first: tuple[int, str, str] | None = None
    # The sum of A's bits less that of B's. It wraps around to 0 if elements only changed places.
    surplus: int = 0
    # The factors and offsets that hold, if this pass could tell.
    fits: Fits | None = None

    def add(self, other: "Tally") -> None:
        self.different += other.different
        self.beyond += other.beyond
        self.not_finite += other.not_finite
        self.surplus += other.surplus
        self.max_absolute = max(self.max_absolute, other.max_absolute)
        self.max_relative = max(self.max_relative, other.max_relative)
        self.first = min(filter(None, (self.first, other.first)), default=None)

    def values(self, shape: Shape) -> dict[str, Any]:
        """The `values` of schemas/diff.schema.json."""
        if self.held > 1:
            shape = (*shape[:-1], self.held * math.prod(shape[-1:]))
        values: dict[str, Any] = {
            "elements": math.prod(shape),
            "different": self.different,
            "beyond_tolerance": self.beyond,
            "not_finite": self.not_finite,
            "max_absolute": self.max_absolute,
            "max_relative": self.max_relative,
        }
        if self.first:
            index = [int(i) for i in np.unravel_index(self.first[0], shape)]
            values["first"] = {"index": index, "a": self.first[1], "b": self.first[2]}
        return values


def measure(
    pairs: Sequence[tuple[Output, Output]], tolerance: Tolerance | None, advance: Callable[[int], None]
) -> list[Tally]:
    """`advance` is told of each number of A's bytes done."""
    dtypes = [(str(a.target.dtype), str(b.target.dtype)) for a, b in pairs]
    tallies, lock = [Tally(held=2 if {*pair} == {FLOAT4_PAIR} else 1) for pair in dtypes], threading.Lock()

    left = [math.prod(a.target.padded_shape) for a, _ in pairs]
    # For the tensors under way, the pairs of values so far, or None once some are unknown.
    known: dict[int, Array | None] = {}

    def start_worker() -> Visit:
        gauge = _Gauge(tolerance)

        def visit(index: int, start: int, a: Array, b: Array) -> None:
            with np.errstate(all="ignore"):
                found, new = gauge.tally(index, start, a, b, dtypes[index])
            with lock:
                tallies[index].add(found)
                known[index] = _joined(known[index], new) if index in known else new
                left[index] -= a.size
                every = None if left[index] else known.pop(index)
            if every is not None:
                tallies[index].fits = fits_of(every[0], every[1], dtypes[index][0])
            advance(a.nbytes)

        return visit

    side_by_side(pairs, start_worker)
    return tallies


def _joined(old: Array | None, new: Array | None) -> Array | None:
    return None if old is None or new is None or old.shape[1] > _MAX_PAIRS else np.hstack([old, new])


class _Gauge:
    """One for each thread."""

    def __init__(self, tolerance: Tolerance | None) -> None:
        self._tolerance = tolerance
        self._floats = np.empty((2, _SLICE_ELEMENTS + 1), np.float32)
        self._flags = np.empty(_SLICE_ELEMENTS, bool)
        # The tensor in hand, and its pairs of values if they are few.
        self._index = -1
        self._seen: SeenPairs | None = None

    def tally(
        self, index: int, start: int, a: Array, b: Array, dtypes: tuple[str, str]
    ) -> tuple[Tally, Array | None]:
        """Also, if known, the pairs of values that it has not yet given for this tensor, as columns."""
        by_bits = dtypes[0] == dtypes[1]
        # A look at the first few spares most unequal bands a comparison of all.
        if by_bits and same_bits(a[:64], b[:64]) and same_bits(a, b):
            return Tally(), None
        if index != self._index:
            may_be_few = by_bits and a.itemsize == 2 and not self._tolerance
            self._index, self._seen = index, SeenPairs.if_few(a, b) if may_be_few else None
        if self._seen:
            x, y = self._seen.new(a, b)
            if x.size <= _MAX_PAIRS and not (greatest := _one_by_one(0, x, y, dtypes, None)).not_finite:
                return _counted(start, a, b, dtypes, greatest), np.stack([x, y])
            self._seen = None
        return self._by_slices(start, a, b, dtypes), None

    def _by_slices(self, start: int, a: Array, b: Array, dtypes: tuple[str, str]) -> Tally:
        tally, by_bits = Tally(), dtypes[0] == dtypes[1]
        for at in range(0, a.size, _SLICE_ELEMENTS):
            x, y = a[at : at + _SLICE_ELEMENTS], b[at : at + _SLICE_ELEMENTS]
            count = (
                int(np.count_nonzero(np.not_equal(x, y, out=self._flags[: x.size]))) if by_bits else x.size
            )
            if not count:
                continue
            if by_bits:
                tally.surplus += _surplus(x, y)
            is_dense = count >= _MANY and FIT_FLOAT32.issuperset(dtypes)
            if is_dense and self._add_all(tally, start + at, x, y, dtypes, count):
                continue
            step = _PICKED_ELEMENTS if count > _PICKED_ELEMENTS else x.size
            for part in (slice(first, first + step) for first in range(0, x.size, step)):
                tally.add(_one_by_one(start + at + part.start, x[part], y[part], dtypes, self._tolerance))
        return tally

    def _add_all(
        self, tally: Tally, start: int, a: Array, b: Array, dtypes: tuple[str, str], count: int
    ) -> bool:
        """Works on a whole slice in float32. It declines one that is not finite, or not clearly tolerable.

        float32 only finds the greatest differences, which are then taken in float64.
        """
        flags = self._flags[: a.size]
        x, y = as_float32(a, dtypes[0], self._floats[0]), as_float32(b, dtypes[1], self._floats[1])
        if dtypes[0] != dtypes[1]:
            count = int(np.count_nonzero(np.not_equal(x, y, out=flags)))
        if not count:
            return True
        # In the place of x, which is much quicker than in a third array.
        distance = np.subtract(x, y, out=self._floats[0, : a.size])
        far = _place_of_greatest(np.abs(distance, out=distance))
        if not math.isfinite(distance[far]) or (
            self._tolerance and not _within(distance, y, self._tolerance)
        ):
            return False
        tally.different += count
        if not self._tolerance:
            tally.beyond += count
            tally.first = tally.first or _first(start, int(flags.argmax()), a, b, dtypes)
        places = np.append(far, _places_of_greatest_ratio(distance, y))
        left, right = widened(numbers(a[places], dtypes[0])), widened(y[places])
        exact = np.abs(left - right)
        tally.max_absolute = max(tally.max_absolute, float(exact[0]))
        tally.max_relative = max(tally.max_relative, _greatest(np.abs(exact / right)[right != 0]))
        return True


def _counted(start: int, a: Array, b: Array, dtypes: tuple[str, str], greatest: Tally) -> Tally:
    """Of finite values of one dtype, whose greatest differences are known already."""
    flags = a != b
    count = int(np.count_nonzero(flags))
    first = _first(start, int(flags.argmax()), a, b, dtypes)
    return replace(greatest, different=count, beyond=count, first=first, surplus=_surplus(a, b))


def _surplus(a: Array, b: Array) -> int:
    return int(np.add.reduce(a, dtype=a.dtype)) - int(np.add.reduce(b, dtype=b.dtype))


def _place_of_greatest(magnitudes: Array) -> int:
    """Their bits are in the same order, with NaN last, and integers are quicker to compare."""
    return int(magnitudes.view(np.int32).argmax())


def _within(distance: Array, y: Array, tolerance: Tolerance) -> bool:
    """With a margin for float32's rounding, so True is certain."""
    absolute, relative = (min(each, 1e30) * (1 - 1e-6) if each > 1e-30 else 0.0 for each in tolerance)
    limit = np.abs(y)
    limit *= relative
    limit += absolute - 1e-44
    return not ((distance > limit) & (distance > 0)).any()


def _places_of_greatest_ratio(distance: Array, y: Array) -> Array | int:
    """With those of the ratios that are too great for float32. Overwrites `distance`."""
    ratio = np.abs(np.divide(distance, y, out=distance), out=distance)
    place = _place_of_greatest(ratio)
    if math.isfinite(ratio[place]):
        return place
    wild = ~np.isfinite(ratio)
    np.copyto(ratio, 0, where=wild)
    return np.append(_place_of_greatest(ratio), np.flatnonzero(wild & (y != 0)))


def _one_by_one(
    start: int, a: Array, b: Array, dtypes: tuple[str, str], tolerance: Tolerance | None
) -> Tally:
    """Elements differ by their bits where the dtypes allow, so that -0.0 and a NaN's payload count."""
    if {*dtypes} == {FLOAT4_PAIR}:
        start, a, b = 2 * start, unpaired(a), unpaired(b)
    if dtypes[0] == dtypes[1]:
        places = np.flatnonzero(a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}"))
    else:
        x, y = widened(numbers(a, dtypes[0])), widened(numbers(b, dtypes[1]))
        places = np.flatnonzero((x != y) & ~(np.isnan(x) & np.isnan(y)))
    x, y = widened(numbers(a[places], dtypes[0])), widened(numbers(b[places], dtypes[1]))
    finite = np.isfinite(x) & np.isfinite(y)
    distance, scale = np.abs(x - y), np.abs(y)
    beyond = np.ones(places.size, bool)
    if tolerance:
        near = finite & (distance <= tolerance.absolute + tolerance.relative * scale)
        beyond = ~(near | (x == y) | (np.isnan(x) & np.isnan(y)))
    return Tally(
        different=places.size,
        beyond=int(beyond.sum()),
        not_finite=int((~finite).sum()),
        max_absolute=_greatest(distance[finite]),
        max_relative=_greatest((distance / scale)[finite & (scale > 0)]),
        first=_first(start, int(places[beyond.argmax()]), a, b, dtypes) if beyond.any() else None,
    )


def _first(start: int, place: int, a: Array, b: Array, dtypes: tuple[str, str]) -> tuple[int, str, str]:
    one = slice(place, place + 1)
    return start + place, shown(numbers(a[one], dtypes[0])), shown(numbers(b[one], dtypes[1]))


def _greatest(values: Array) -> float:
    """Capped, because JSON has no infinity."""
    return min(float(values.max(initial=0)), sys.float_info.max)
