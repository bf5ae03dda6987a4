"""How far apart two tensors of one shape are, a band at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.contract.dtypes import FLOAT4_PAIR, NUMPY, Array, itemsize

# Bands are read large, since a transposed source is slow to read thinly, and widened small.
_BAND_ELEMENTS = 2**21
_SLICE_ELEMENTS = 2**17


class Tolerance(NamedTuple):
    """Elements agree if |a - b| <= absolute + relative * |b|, as in `torch.allclose`, or if both are NaN."""

    absolute: float
    relative: float


class _Tally:
    def __init__(self) -> None:
        self.different = self.beyond = self.not_finite = 0
        self.max_absolute = self.max_relative = 0.0
        self.first: tuple[int, str, str] | None = None

    def add(self, start: int, a: Array, b: Array, by_bits: bool, tolerance: Tolerance | None) -> None:
        places = np.flatnonzero(_differ(a, b, by_bits))
        if not places.size:
            return
        x, y = _widened(a[places]), _widened(b[places])
        finite = np.isfinite(x) & np.isfinite(y)
        distance, scale = np.abs(x - y), np.abs(y)
        beyond = np.ones(places.size, bool)
        if tolerance:
            near = finite & (distance <= tolerance.absolute + tolerance.relative * scale)
            beyond = ~(near | (x == y) | (np.isnan(x) & np.isnan(y)))
        self.different += places.size
        self.beyond += int(beyond.sum())
        self.not_finite += int((~finite).sum())
        self.max_absolute = max(self.max_absolute, _greatest(distance[finite]))
        self.max_relative = max(self.max_relative, _greatest((distance / scale)[finite & (scale > 0)]))
        if self.first is None and beyond.any():
            place = int(places[beyond.argmax()])
            self.first = start + place, _shown(a[place : place + 1]), _shown(b[place : place + 1])


def measure(
    a: Output, b: Output, tolerance: Tolerance | None, advance: Callable[[int], None]
) -> dict[str, Any]:
    """The `values` of schemas/diff.schema.json."""
    total, tally = math.prod(a.info.shape), _Tally()
    # How many values an element holds.
    held = 2 if a.info.dtype == b.info.dtype == FLOAT4_PAIR else 1
    for start in range(0, total, _BAND_ELEMENTS):
        stop = min(start + _BAND_ELEMENTS, total)
        left, right = read_range(a, start, stop), read_range(b, start, stop)
        with np.errstate(all="ignore"):
            for first in range(0, stop - start, _SLICE_ELEMENTS):
                part = slice(first, first + _SLICE_ELEMENTS)
                x, y = _numbers(left[part], a.info.dtype), _numbers(right[part], b.info.dtype)
                if held == 2:
                    x, y = _unpaired(x), _unpaired(y)
                tally.add((start + first) * held, x, y, a.info.dtype == b.info.dtype, tolerance)
        advance((stop - start) * itemsize(a.info.dtype))
    values: dict[str, Any] = {
        "elements": total * held,
        "different": tally.different,
        "beyond_tolerance": tally.beyond,
        "not_finite": tally.not_finite,
        "max_absolute": tally.max_absolute,
        "max_relative": tally.max_relative,
    }
    if tally.first:
        shape = (*a.info.shape[:-1], held * math.prod(a.info.shape[-1:]))
        index = [int(i) for i in np.unravel_index(tally.first[0], shape if held == 2 else a.info.shape)]
        values["first"] = {"index": index, "a": tally.first[1], "b": tally.first[2]}
    return values


def _numbers(bits: Array, dtype: str) -> Array:
    """bfloat16 is the top half of a float32, which spares the import of ml_dtypes."""
    if dtype == "bfloat16":
        return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
    return bits if dtype == FLOAT4_PAIR else bits.view(NUMPY[dtype])


def _unpaired(pairs: Array) -> Array:
    import ml_dtypes

    return np.asarray(np.stack([pairs & 15, pairs >> 4], -1).ravel().view(ml_dtypes.float4_e2m1fn))


def _differ(a: Array, b: Array, by_bits: bool) -> Array:
    """By bits where the dtypes allow, so that -0.0 and a NaN's payload count."""
    if by_bits:
        return np.asarray(a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}"))
    x, y = _widened(a), _widened(b)
    return np.asarray((x != y) & ~(np.isnan(x) & np.isnan(y)))


def _widened(values: Array) -> Array:
    if values.dtype.kind == "c":
        return values.astype(np.complex128)
    # float64 would make large neighbouring integers equal.
    return values.astype(np.longdouble if values.dtype.kind in "iu" and values.itemsize == 8 else np.float64)


def _greatest(values: Array) -> float:
    """Capped, because JSON has no infinity."""
    return min(float(values.max(initial=0)), float(np.finfo(np.float64).max))


def _shown(element: Array) -> str:
    return str(element[0] if element.dtype.isbuiltin == 1 else element.astype(np.float32)[0])
