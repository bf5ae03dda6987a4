"""Weights that the two sides quantise differently, or only one does, compared by their values."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.commands.diff.bounded import Band, all_near, dot, for_each, judged
from shardcheck.opening.models.rounding import Grain, allowances, by_block, grain_of, spread
from shardcheck.opening.models.stored import StoredModel
from shardcheck.opening.models.values import Weight, bands

# Looking for the tensor that one really is costs a band for each guess.
_MOST_GUESSES = 2000


class Pair(NamedTuple):
    a: Weight
    b: Weight
    # Those of the two that were rounded.
    rounded: Sequence[Weight]


def pairs_of(a: StoredModel, b: StoredModel) -> dict[str, Pair]:
    """Two sides with one scheme are left out: a conversion between those must keep every bit."""
    is_gguf = [side.checkpoint.format == "gguf" for side in (a, b)]
    pairs = {}
    for name in a.model.tensors if any(is_gguf) or a.model.schemes or b.model.schemes else ():
        x, y = _weight(a, name), _weight(b, name)
        if not (x and y) or x.shape != y.shape or _layout(x) == _layout(y):
            continue
        # MXFP4's blocks run down the columns.
        if "mxfp4" in (x.dtype, y.dtype):
            x, y = replace(x, turned=True), replace(y, turned=True)
        is_cast = [
            in_gguf and each.dtype in ("float16", "bfloat16")
            for each, in_gguf in zip((x, y), is_gguf, strict=True)
        ]
        if rounded := [each for each, cast in zip((x, y), is_cast, strict=True) if each.scheme or cast]:
            pairs[name] = Pair(x, y, rounded)
    return pairs


def compare_quantised(pairs: Mapping[str, Pair], workers: Workers) -> dict[str, dict[str, Any]]:
    grains = {name: list(map(grain_of, pair.rounded)) for name, pair in pairs.items()}

    def compare(name: str) -> dict[str, Any]:
        a, b, rounded = pairs[name]
        return judged(" and ".join(each.dtype for each in rounded), a, _bands(a, b, grains[name]))

    entries = for_each({name: pair.a for name, pair in pairs.items()}, compare, workers)
    wrong = [name for name, entry in entries.items() if entry["beyond"]]
    for name in wrong:
        a, b, _ = pairs[name]
        if (factor := _factor(a, b)) and all_near(_bands(a, b, grains[name], factor)):
            entries[name]["cause"] = f"B's is A's times {factor:.3g}, as from a wrong scale"
    guesses = (
        (name, other)
        for name in wrong
        for other in wrong
        if other != name and "cause" not in entries[name] and _is_alike(pairs[other].a, pairs[name].a)
    )
    for name, other in itertools.islice(guesses, _MOST_GUESSES):
        if all_near(_bands(pairs[other].a, pairs[name].b, grains[name])):
            entries[name]["cause"] = f"B's is A's {other}"
    return entries


def _weight(side: StoredModel, name: str) -> Weight | None:
    if name not in side.model.tensors:
        return None
    weight = Weight(name, side.model.tensors[name].shape, side.tensors, side.model.schemes.get(name))
    return weight if all(each in side.tensors or each in side.spare for each in weight.stored_names) else None


def _layout(weight: Weight) -> object:
    return weight.dtype, weight.scheme and [(each.pattern, each.axes) for each in weight.scheme.companions]


def _is_alike(one: Weight, other: Weight) -> bool:
    return (one.shape, one.turned) == (other.shape, other.turned)


def _bands(a: Weight, b: Weight, grains: Sequence[Grain], factor: float = 1) -> Iterator[Band]:
    block = max((grain.block for grain in grains if grain.typical < grain.worst), default=0)
    for rows in bands(a, b):
        x, y = a.rows(rows), b.rows(rows)
        if factor != 1:
            x = x * factor
        (worst, typical), *others = (allowances(grain, x, y) for grain in grains)
        for more in others:
            worst, typical = worst + more[0], typical + more[1]
        error = np.abs(x - y)
        near = error <= worst
        if block:
            squares, allowed = (by_block(np.add, np.square(each), block) for each in (error, typical))
            near &= spread(squares <= allowed, block, a.columns)
        yield Band(x, y, near)


def _factor(a: Weight, b: Weight) -> float | None:
    """What A's first rows would have to be multiplied by, if that makes them like B's at all."""
    rows = next(bands(a, b))
    with np.errstate(all="ignore"):
        x, y = a.rows(rows), b.rows(rows)
        product, squares = dot(x, y), dot(x, x)
        factor = product / squares if squares and product * product > 0.9 * squares * dot(y, y) else 1
    return factor if abs(factor - 1) > 0.002 else None
