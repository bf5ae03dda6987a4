"""Is each weight the base's with an adapter merged in, within the rounding that a merge explains?"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.commands.diff.bounded import PRECISION, Band, all_near, dot, for_each, half_unit, judged
from shardcheck.compare.quantised import Source
from shardcheck.opening.models.adapters import Change, Factors
from shardcheck.opening.models.values import Weight, bands
from shardcheck.tensors.dtypes import Array

BOUND = "a merge"
UNMERGED = "B's is the base's: the adapter was not merged"
# A scale that is fitted to rounded weights is only so exact.
_FIT_ERROR = 0.02


class Merge(NamedTuple):
    base: Weight
    merged: Weight
    change: Change


def compare_merged(merges: Mapping[str, Merge], workers: Workers) -> dict[str, dict[str, Any]]:
    def compare(name: str) -> dict[str, Any]:
        base, merged, change = merges[name]
        change = change.begun(base)
        merge = Merge(replace(base, turned=change.turned), replace(merged, turned=change.turned), change)
        entry = judged(BOUND, merge.base, _bands(merge))
        if _is_base(merge):
            # However coarse the bound, a change that the dtype can hold must be there.
            entry["beyond"] = max(entry["beyond"], _changes(merge))
            return entry | ({"cause": UNMERGED} if entry["beyond"] else {"unchanged": True})
        cause = entry["beyond"] and change.factors and _wrong_scale(merge)
        return entry | ({"cause": cause} if cause else {})

    return for_each({name: merge.base for name, merge in merges.items()}, compare, workers)


def merged_values(base: Weight, change: Change) -> Source:
    """The rows of the base with the change merged, as they lie in `base`."""

    def read(wanted: Iterable[range]) -> Iterator[Array]:
        own, begun = replace(base, turned=change.turned), change.begun(base)

        def rows_of(rows: range) -> Array:
            if not begun.factors:
                return begun.start(own, rows)
            return np.concatenate([_sum(each, begun.start(own, at)) for each, at in begun.within(rows)])

        if base.turned == change.turned:
            return map(rows_of, wanted)
        whole = np.concatenate([*map(rows_of, bands(own))]).reshape([own.shape[axis] for axis in own.order])
        turned = whole.swapaxes(-1, -2).reshape(-1, base.columns)
        return (turned[rows.start : rows.stop] for rows in wanted)

    return read


def _sum(factors: Factors, base: Array) -> Array:
    rows = base + (factors.scale * factors.b) @ factors.a
    if factors.magnitude is not None:
        rows *= (factors.magnitude / np.linalg.norm(rows, axis=1))[:, None]
    return np.asarray(rows)


def _bands(merge: Merge, factor: float = 1, slack: float = 0, is_strict: bool = False) -> Iterator[Band]:
    """With the adapter's scale times `factor`. A strict merge rounds only to the dtype of its result."""
    base, merged, change = merge
    dtypes = {merged.dtype} if is_strict else {base.dtype, merged.dtype}
    for rows in bands(base):
        found = merged.rows(rows)
        if (factor, slack, len(dtypes)) == (1, 0, 1) and (band := _if_plainly_near(merge, rows, found)):
            yield band
            continue
        if not change.factors:
            expected = change.start(base, rows)
            allowed = np.zeros_like(expected)
        else:
            parts = [
                _added(each, change.start(base, own), factor, slack, dtypes, change.roundings)
                for each, own in change.within(rows)
            ]
            expected, allowed = (np.concatenate(each) for each in zip(*parts, strict=True))
        # A merge may be done in either dtype, and the result cast to the other.
        for dtype in dtypes:
            allowed += half_unit(np.maximum(np.abs(expected), np.abs(found)), dtype)
        yield Band(expected, found, np.abs(expected - found) <= allowed)


def _if_plainly_near(merge: Merge, rows: range, found: Array) -> Band | None:
    """Most merges keep within a part of the bound that costs a third as much to work out."""
    base, merged, change = merge
    if (
        len(change.factors) != 1
        or (own := change.factors[0].of_rows(rows.start, rows.stop)).magnitude is not None
    ):
        return None
    delta = (own.scale * own.b) @ own.a
    expected = delta + change.start(base, rows)
    np.abs(delta, out=delta)
    delta *= 3 * 2.0 ** -PRECISION[merged.dtype][0]
    delta += half_unit(found, merged.dtype)
    near = np.abs(expected - found) <= delta
    return Band(expected, found, near) if near.all() else None


def _added(
    factors: Factors, base: Array, factor: float, slack: float, dtypes: set[str], roundings: int
) -> tuple[Array, Array]:
    """The merged rows, and what rounding on the way may have done to them."""
    b, a, scale, magnitude, dtype = factors
    unit = max(2.0 ** -PRECISION[each][0] for each in (*dtypes, dtype))
    delta = (scale * factor * b) @ a
    # A and B may each be rounded, and then their product, its scaling, and that to the weight's dtype.
    allowed = (2 * unit + (len(a) + 2) * 2**-23) * (np.abs(scale * factor * b) @ np.abs(a))
    allowed += (3 * unit + slack) * np.abs(delta) + max(
        2.0 ** (low - bits) for bits, low in map(PRECISION.__getitem__, dtypes)
    )
    if len(dtypes) > 1:
        allowed += unit * np.abs(base)
    if roundings:
        # Two decompositions of one matrix differ by more than float32's rounding.
        allowed += roundings * (unit * (np.abs(base) + np.abs(delta)) + 2**-13 * np.abs(base).max())
    rows = base + delta
    if magnitude is None:
        return rows, allowed
    stretch = (magnitude / np.linalg.norm(rows, axis=1))[:, None]
    return stretch * rows, np.abs(stretch) * (allowed + (5 * unit + 2**-20 + slack) * np.abs(rows))


def _is_base(merge: Merge) -> bool:
    return all(np.array_equal(merge.base.rows(rows), merge.merged.rows(rows)) for rows in bands(merge.base))


def _changes(merge: Merge) -> int:
    with np.errstate(all="ignore"):
        return sum(int(np.count_nonzero(~band.near)) for band in _bands(merge, is_strict=True))


def _wrong_scale(merge: Merge) -> str | None:
    """A sentence, if another scale accounts for every element."""
    base, merged, change = merge
    product = squares = 0.0
    with np.errstate(all="ignore"):
        for each, own in (part for rows in bands(base) for part in change.within(rows)):
            delta = (each.scale * each.b) @ each.a
            product, squares = (
                product + dot(merged.rows(own) - change.start(base, own), delta),
                squares + dot(delta, delta),
            )
    scale, rank = change.factors[0].scale, len(change.factors[0].a)
    if not squares or not math.isfinite(fitted := product / squares):
        return None
    mistakes = [
        (1 / scale, ", as when lora_alpha / r is left out"),
        (1 / scale**2, ", as from r / lora_alpha"),
        (math.sqrt(rank), ", as from use_rslora"),
        (1 / math.sqrt(rank), ", as when use_rslora is ignored"),
        (rank, ", as when lora_alpha is not divided by r"),
        (2, ", as when it is merged twice"),
        (-1, ", as when it is unmerged"),
    ]
    guesses = [(factor, 0.0, why) for factor, why in mistakes if math.isclose(factor, fitted, rel_tol=0.25)]
    guesses += [(float(f"{fitted * scale:.2g}") / scale, 0, ""), (fitted, _FIT_ERROR, "")]
    for factor, slack, why in guesses:
        if all_near(_bands(merge, factor, slack)):
            used = f"about {scale * factor:.2g}" if slack else f"{scale * factor:.3g}"
            return f"the adapter was merged at a scale of {used}, not {scale:.3g}{why}"
    return None
