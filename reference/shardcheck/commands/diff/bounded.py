"""Comparing values that may differ, but only by so much: the `by_values` of schemas/diff.schema.json."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardcheck.checkpoints.engine.streaming import in_parallel
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.opening.models.values import Weight
from shardcheck.tensors.dtypes import Array

T = TypeVar("T")
# The significant bits of each dtype, and the exponent of its least normal number. Arithmetic is in float32.
PRECISION = {"bfloat16": (8, -126), "float16": (11, -14), "float32": (24, -126), "float64": (24, -126)}


class Band(NamedTuple):
    """Some rows, after those of the band before."""

    expected: Array
    found: Array
    # Which elements are close enough.
    near: Array


def judged(bound: str, weight: Weight, bands: Iterable[Band]) -> dict[str, Any]:
    entry: dict[str, Any] = {"bound": bound, "elements": 0, "beyond": 0, "max_absolute": 0.0}
    errors = squares = 0.0
    with np.errstate(all="ignore"):
        for expected, found, near in bands:
            error = np.abs(expected - found)
            finite: Array | bool = True
            if not math.isfinite(greatest := float(error.max())):
                finite = np.isfinite(error)
                near = np.where(finite, near, (expected == found) | (np.isnan(expected) & np.isnan(found)))
                error[~finite] = 0
                greatest = float(error.max())
            if beyond := near.size - int(np.count_nonzero(near)):
                place = int(np.where(near, -1, np.where(finite, error, np.inf)).argmax())
                values = {"a": str(expected.flat[place]), "b": str(found.flat[place])}
                entry.setdefault("example", {"index": _index(weight, entry["elements"] + place), **values})
            entry["elements"] += near.size
            entry["beyond"] += beyond
            entry["max_absolute"] = max(entry["max_absolute"], greatest)
            errors, squares = errors + dot(error, error), squares + dot(expected, expected)
    ratio = math.sqrt(errors / squares) if squares else math.nan
    return entry | ({"relative_error": ratio} if math.isfinite(ratio) else {})


def all_near(bands: Iterable[Band]) -> bool:
    """Stops at the first band that is not, so a wrong guess costs little."""
    with np.errstate(all="ignore"):
        return all(band.near.all() and np.isfinite(band.found - band.expected).all() for band in bands)


def dot(a: Array, b: Array) -> float:
    return float(np.einsum("ij,ij->", a, b))


def half_unit(magnitudes: Array, dtype: str) -> Array:
    bits, lowest = PRECISION[dtype]
    powers = (magnitudes.view(np.uint32) & 0x7F800000).view(np.float32)
    # Our own sum was rounded to float32 too.
    powers *= 2.0**-bits + 2.0**-23
    return np.asarray(np.maximum(powers, 2.0 ** (lowest - bits), out=powers))


def for_each(weights: Mapping[str, Weight], work: Callable[[str], T], workers: Workers) -> dict[str, T]:
    if not weights:
        return {}
    sizes, entries = {name: math.prod(weight.shape) for name, weight in weights.items()}, {}
    advance = workers.progress("Comparing values", 4 * sum(sizes.values()))

    def take(name: str) -> None:
        entries[name] = work(name)
        advance(4 * sizes[name])

    in_parallel(iter(weights), lambda: take, most_threads=2)
    return {name: entries[name] for name in weights}


def _index(weight: Weight, position: int) -> list[int]:
    index = np.unravel_index(position, [weight.shape[axis] for axis in weight.order])
    return [int(index[axis]) for axis in weight.order]
