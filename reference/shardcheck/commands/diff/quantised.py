"""Weights that the two sides quantise differently, or only one does, compared by their statistics."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.bounded import Band, for_each, half_unit, judged
from shardcheck.compare.noise import Grain, ratio
from shardcheck.compare.quantised import Pair, Source, Verdict
from shardcheck.compare.quantised_model import Judging
from shardcheck.contract.files import naming
from shardcheck.models.grains import grain_of, grain_of_cast
from shardcheck.models.links import links_of
from shardcheck.opening.models.recognition import PLAIN_DTYPES
from shardcheck.opening.models.stored import StoredModel
from shardcheck.opening.models.values import Weight, bands, take_out

Sides = tuple[StoredModel, StoredModel]
# Takes a weight of A. Gives what B's should have been made from, and what that was tuned from.
Sources = Callable[[Weight], tuple[Source, Source | None]]
# The least number that float16 rounds to infinity.
_FLOAT16_OVERFLOW = 65520


def compare_quantised(
    sides: Sides,
    tensors: Sequence[dict[str, Output]],
    unchecked: list[str],
    selection: Selection,
    workers: Workers,
    sources: Sources = lambda weight: (weight.read, None),
    changed: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """Takes the weights that it is for out of `tensors`, and adds to `unchecked`.

    `changed` has the weights of which `sources` gives other values than A's.
    """
    if not any(side.may_be_quantised for side in sides):
        return {}
    weights = {
        name: both
        for name in sides[0].model.tensors
        if (both := _weights(sides, name)) and not any(name in side.functions for side in sides)
    }
    # Between two sides with one scheme, a conversion must keep every bit.
    unlike = {
        name: both
        for name, both in weights.items()
        if name in changed or _layout(both[0]) != _layout(both[1])
    }
    coded = {name: both for name, both in unlike.items() if both[0].scheme or both[1].scheme}
    plain = {n: both for n, both in weights.items() if {each.dtype for each in both} <= {*PLAIN_DTYPES}}
    casts = {
        name: dtypes
        for name in (name for name in unlike if name in plain and name not in changed)
        if (dtypes := _casts(sides, weights[name]))
    }

    def run(names: Sequence[str], work: Callable[[str], None]) -> None:
        for_each({name: weights[name][0] for name in names}, work, workers)

    pairs = {name: _pair(*both, sources) for name, both in coded.items()}
    judging = Judging(
        {name: pair for name, pair in pairs.items() if selection.keeps(name)},
        lambda name: _pair(*plain[name], sources) if name in plain else pairs.get(name),
        run,
    )
    has_other_norms = bool(coded) and any(
        _differ(*both) for both in plain.values() if len(both[0].shape) == 1
    )
    judging.judge(lambda: links_of(sides[0].model), has_other_norms)
    unchecked += judging.unchecked()
    entries = {}
    for name in (name for name in weights if name in coded or name in judging.moved or name in casts):
        take_out(tensors, weights[name])
        if selection.keeps(name) and (name in coded or name in judging.moved):
            bound = (
                " and ".join(each.dtype for each in weights[name] if each.scheme) or weights[name][1].dtype
            )
            entries[name] = _entry(bound, weights[name], judging.verdicts.get(name))
            entries[name] |= {"moved": True} if name in judging.moved else {}
    rest = {name: weights[name][0] for name in casts if selection.keeps(name) and name not in entries}
    entries |= for_each(rest, lambda name: _cast(*weights[name], casts[name]), workers)
    # A cast is held to its bound, and statistics only name the cause.
    causes = Judging(
        {n: _pair(*weights[n], sources) for n in rest if entries[n]["beyond"]}, lambda _: None, run
    )
    causes.judge(list, has_other_norms=False)
    for name, verdict in causes.verdicts.items():
        entries[name] |= {"cause": verdict.fault.sentence} if verdict.fault else {}
    return entries


def beyond_float16(
    side: StoredModel, other: StoredModel, selection: Selection, workers: Workers
) -> list[str]:
    """The faults of a quantised side whose config names float16, where the other's does not."""
    # The original of a quantised weight is quicker to read.
    weights = {
        name: weight
        for name, tensor in side.model.tensors.items()
        if tensor.is_cast and selection.keeps(name)
        if (weight := weight_of(other if name in side.model.schemes else side, name))
        if weight.dtype in PLAIN_DTYPES and weight.dtype != "float16" and weight.height
    }

    def overflows(name: str) -> bool:
        sizes = map(np.abs, weights[name].read(bands(weights[name])))
        return any(np.isfinite(size[size >= _FLOAT16_OVERFLOW]).any() for size in sizes)

    return [
        f"{name} has values that become infinite in float16, which its config names"
        for name, found in for_each(weights, overflows, workers).items()
        if found
    ]


def against_base(base: StoredModel) -> Sources:
    def sources(weight: Weight) -> tuple[Source, Source | None]:
        before = weight_of(base, weight.name)
        is_alike = before and before.shape == weight.shape
        return weight.read, replace(before, turned=weight.turned).read if before and is_alike else None

    return sources


def weight_of(side: StoredModel, name: str) -> Weight | None:
    if name not in side.model.tensors:
        return None
    weight = Weight(name, side.model.tensors[name].shape, side.tensors, side.model.schemes.get(name))
    return weight if all(each in side.tensors or each in side.spare for each in weight.stored_names) else None


def _weights(sides: Sides, name: str) -> tuple[Weight, Weight] | None:
    a, b = (weight_of(side, name) for side in sides)
    if not (a and b) or a.shape != b.shape or not math.prod(a.shape):
        return None
    is_turned = any(each.scheme and each.scheme.turned for each in (a, b))
    return (replace(a, turned=True), replace(b, turned=True)) if is_turned else (a, b)


def _layout(weight: Weight) -> object:
    return weight.dtype, weight.scheme and [(each.pattern, each.axes) for each in weight.scheme.companions]


def _casts(sides: Sides, weights: Sequence[Weight]) -> list[str]:
    """Quantisers often save the rest of the model in float16."""
    may_cast = (side.checkpoint.format == "gguf" or side.model.schemes for side in sides)
    dtypes = (each.dtype for each, may in zip(weights, may_cast, strict=True) if may)
    return [dtype for dtype in dtypes if dtype in ("float16", "bfloat16")]


def _differ(a: Weight, b: Weight) -> bool:
    return not np.array_equal(next(a.read([range(1)])), next(b.read([range(1)])))


def _grain(weight: Weight) -> Grain:
    with naming(weight.name):
        return grain_of(weight.scheme) if weight.scheme else grain_of_cast(weight.dtype, weight.columns)


def _pair(a: Weight, b: Weight, sources: Sources) -> Pair:
    """The coarser side is held to the finer."""
    original, base = sources(a)
    coarseness = [grain.of_block + grain.of_element / 3 for grain in map(_grain, (a, b))]
    is_reversed = bool(a.scheme) and (not b.scheme or coarseness[0] > coarseness[1]) and not base
    fine, coarse = (b, a) if is_reversed else (a, b)
    grains = [_grain(coarse), *[_grain(fine)] * bool(fine.scheme)]
    grains[0] = grains[0]._replace(slack=max(each.slack for each in grains))
    x, y = (b.read, original) if is_reversed else (original, b.read)
    pair = Pair(x, y, [*bands(a, b)], a.columns, grains, replace(coarse).groups(), base, is_reversed)
    if (factors := replace(coarse).input_factors()) is None:
        return pair
    # The noise is that of the weight as it was rounded, which is without them.
    with np.errstate(all="ignore"):
        return pair.times(1 / factors, 1, both=True)


def _entry(bound: str, weights: Sequence[Weight], verdict: Verdict | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"bound": bound, "elements": math.prod(weights[0].shape), "beyond": 0}
    if not verdict:
        a, b = (next(each.read([range(1)])) for each in weights)
        return entry | {"max_absolute": float(np.nan_to_num(np.abs(a - b)).max())}
    total = verdict.total
    entry |= {"max_absolute": verdict.greatest, "relative_error": math.sqrt(ratio(total.ee, total.xx))}
    entry |= {"scale": float(total.slope), "excess": verdict.excess, "resolution": verdict.resolution}
    if verdict.tuned:
        entry["tuned"] = verdict.tuned[0]
    if fault := verdict.fault:
        entry |= {"beyond": max(fault.elements, 1), "fault": fault.cause, "cause": fault.sentence}
    return entry


def _cast(a: Weight, b: Weight, dtypes: Sequence[str]) -> dict[str, Any]:
    def band(x: Any, y: Any) -> Band:
        allowed = sum(half_unit(np.maximum(np.abs(x), np.abs(y)), dtype) for dtype in dtypes)
        return Band(x, y, np.abs(x - y) <= allowed)

    return judged(" and ".join(dtypes), a, map(band, a.read(bands(a)), b.read(bands(a))))
