"""Is a matrix its original, quantised? Rounding noise has no slope, no mean and no pattern.

docs/guides/checking-a-release.md gives the limits, and the faults that they show.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from shardcheck.compare.noise import Grain, Sums, Tally, peak_of, ratio
from shardcheck.tensors.dtypes import Array

# Gives each of these runs of rows, as float32.
Source: TypeAlias = Callable[[Iterable[range]], Iterator[Array]]
# A figure is taken for a fault only beyond so many standard errors.
SURE = 6
# Clipping may take this much off a row or a column that holds outliers.
_CLIPPED = 0.55
# The most that plain rounding gives, over what its grain foretells.
PLAIN = 1.5
# GPTQ leaves up to 1% of the rows far off, and no quantiser turns the peaks of more groups than this.
_WRAPPED = 0.05


@dataclass(frozen=True)
class Pair:
    original: Source
    quantised: Source
    bands: Sequence[range]
    columns: int
    # That of the quantised side, and then any that the original has too.
    grains: Sequence[Grain]
    groups: Array | None = None
    # What the original was tuned from.
    base: Source | None = None
    # The original is B, and the quantised one A.
    is_reversed: bool = False

    def times(self, factors: Array, axis: int, both: bool = False) -> "Pair":
        """With a factor for each of the original's rows or columns, or for those of both sides."""
        factors = factors.astype(np.float32)

        def scaled(source: Source) -> Source:
            def read(bands: Iterable[range]) -> Iterator[Array]:
                for rows, values in zip(bands := [*bands], source(bands), strict=True):
                    with np.errstate(all="ignore"):
                        product = values * (factors if axis else factors[rows.start : rows.stop, None])
                    yield product

            return read

        pair = replace(self, original=scaled(self.original), base=self.base and scaled(self.base))
        return replace(pair, quantised=scaled(self.quantised)) if both else pair

    def tally(self) -> Tally:
        needs_peak = any(grain.needs_peak for grain in self.grains)
        peak = max(map(peak_of, self.original(self.bands))) if needs_peak else 0
        tally = Tally(self.grains, self.columns, peak, self.groups)
        sources = filter(None, (self.original, self.quantised, self.base))
        for band in zip(*(source(self.bands) for source in sources), strict=True):
            tally.add(*band)
        return tally


class Fault(NamedTuple):
    # A key of CAUSES.
    cause: str
    sentence: str
    # How many elements it touches.
    elements: int


class Verdict(NamedTuple):
    total: Sums
    greatest: float
    fault: Fault | None
    # A scale that is off by this share, or more, would show.
    resolution: float
    # Inputs that are all zero, as GPTQ leaves those that it never saw.
    dead: int
    # Rows whose error is far larger than the others', as GPTQ leaves those that make huge activations.
    wild: int
    # How much of the original's change from its base is there, and the standard error of that.
    tuned: tuple[float, float] | None

    @property
    def excess(self) -> float:
        """The error, over that of plain rounding."""
        return math.sqrt(ratio(self.total.ee, self.total.noise))


@np.errstate(all="ignore")
def verdict_of(pair: Pair, tally: Tally) -> Verdict:
    columns, total = tally.columns, tally.rows.total()
    is_dead = (np.abs(columns.slope) < 1e-3) & (columns.rest < 1e-3 * columns.xx) & _is_off(columns, 9)
    is_dead &= tally.grain.is_compensated and is_dead.mean() < 0.02
    live = Sums(*(each[~is_dead] for each in columns))
    fault = next(_faults(pair, tally, live.total(), _is_off(columns, 9) & ~is_dead), None)
    # A quantiser that has shrunk the matrix leaves more room for a scale that is too large.
    room = max(_least_slope(total, tally.grain), _most_slope(total) / max(float(total.slope), 0.1) - 1)
    resolution = room + float(total.doubt) if total.xx else 0
    return Verdict(
        total,
        tally.greatest,
        fault,
        resolution,
        int(is_dead.sum()),
        int(_is_wild(tally).sum()),
        _tuned(tally, total),
    )


def _faults(pair: Pair, tally: Tally, total: Sums, odd_columns: Array) -> Iterator[Fault]:
    """The likeliest cause first."""
    grain, rows, size, slope = tally.grain, tally.rows, tally.height * pair.columns, float(total.slope)
    mine, other = "AB" if pair.is_reversed else "BA"
    uneven_parts = f"parts of {mine}'s are {other}'s times factors of their own"
    misplaced = Fault("scales_misplaced", f"{uneven_parts}, as when its groups are permuted", size)
    if number := tally.broken.number:
        yield Fault(
            "special_values", f"one side is not finite, or is huge, as at {[*tally.broken.first]}", number
        )
    is_low = 1 - slope > _least_slope(total, grain)
    is_high = slope > _most_slope(total)
    is_tame = ~_is_wild(tally)
    is_large = rows.ee[is_tame].sum() > (grain.slack * (1 + SURE / math.sqrt(2 * size))) ** 2 * total.noise
    odd_rows = (_is_off(rows, 4, may_clip=25) | _is_noisy(rows, grain)) & is_tame
    if is_low or is_large or odd_columns.any() or odd_rows.any():
        yield from _reordered(pair, tally, odd_rows, odd_columns)
    if is_low and total.yy < 1e-6 * total.xx:
        yield Fault("unwritten", f"{mine}'s is all zeros, or nearly", size)
    if is_low and slope**2 * total.xx < 0.05 * total.yy:
        # Scales may have signs.
        is_like = tally.alike > 0.6 * total.yy and tally.width >= 16
        yield misplaced if is_like else Fault("other_tensor", f"{mine}'s is nothing like {other}'s", size)
    yield from _shifted(tally.steps.sum(1, keepdims=True), total, 0.3, size, "", mine, other)
    uneven = tally.uneven.sum(1, keepdims=True) if grain.is_searched or tally.height < 32 else tally.uneven
    is_local = 0 < tally.stray.number <= 2 or any(0 < odd.mean() < 0.1 for odd in (odd_rows, odd_columns))
    # One or two groups or columns that are far off make no pattern.
    is_few = 0 < tally.stray.number <= 2 or 0 < odd_columns.sum() <= 2
    if (uneven[0] > uneven[1]).any() and (not is_few or (tally.uneven[0] > tally.uneven[1]).sum() > 2):
        yield misplaced
    # Inputs that are in the wrong groups are each off by a share of themselves, beyond any one factor.
    is_patterned = total.rest > 2 * total.along and total.rest > PLAIN**2 * total.noise
    if is_patterned and tally.growth > (1.25 if is_large else 2.5):
        yield misplaced
    factor = f"{1 / slope if pair.is_reversed and slope else slope:.3g}"
    scaled = Fault("scale", f"B's is A's times {factor}, as from a wrong scale", size)
    is_wrapped = tally.wrapped > _WRAPPED
    has_other_cause = is_local or is_large or is_wrapped
    if (is_low or is_high or is_large) and (total.rest < total.ee / 2 or not has_other_cause):
        yield scaled
    yield from _shifted(tally.steps, total, 0.6, size, " in some groups", mine, other)
    yield from _shifted(tally.row_steps, rows, 0.6, size, " in some rows", mine, other)
    if number := int(odd_rows.sum()):
        yield Fault("beyond_rounding", _some(odd_rows, rows, "row"), number * pair.columns)
    if number := int(odd_columns.sum()):
        yield Fault("beyond_rounding", _some(odd_columns, tally.columns, "column"), number * tally.height)
    if is_large:
        yield Fault("beyond_rounding", "the error is too large, and has no pattern that is known", size)
    if number := tally.stray.number:
        where = f"{number} of its groups are too far off, such as that at {[*tally.stray.first]}"
        yield Fault("beyond_rounding", where, min(size, number * tally.width))
    if is_wrapped:
        flipped = f"the largest element has the other sign in about {tally.wrapped:.0%} of its groups"
        yield Fault("beyond_rounding", f"{flipped}, as when a code overflows", int(size * tally.wrapped))
    if is_low or is_high:
        yield scaled


def _is_noisy(rows: Sums, grain: Grain) -> Array:
    return np.asarray(rows.ee > (3 * grain.slack) ** 2 * rows.noise)


def _is_wild(tally: Tally) -> Array:
    rows = tally.rows
    # In a row of huge weights, a few changed ones look like a factor, which yet explains little of its error.
    is_heavy = (rows.xx > 4 * np.median(rows.xx)) & (rows.along < rows.ee / 3)
    is_wild = np.where(_is_off(rows, 4), is_heavy, _is_noisy(rows, tally.grain)) & (rows.ee < 20**2 * rows.xx)
    return np.asarray(is_wild & (tally.grain.is_compensated and is_wild.mean() <= 0.01))


def _most_slope(total: Sums) -> float:
    return float(1.01 + ratio(total.noise, total.xx) / 4 + SURE * total.doubt)


def _least_slope(total: Sums, grain: Grain) -> float:
    """How far below 1 the slope may be. Clipping and fitted scales shrink by about the noise's share."""
    share = float(ratio(total.noise, total.xx))
    shrinking = max(min(3 * share, 0.03), (1.5 if grain.is_searched else 0.75) * share)
    return min(0.01 + shrinking, 0.7) + 4 * float(total.doubt)


def _is_off(lines: Sums, times: float, may_clip: float = math.inf) -> Array:
    """Whether each row or column has a factor of its own, which makes so many times the noise's square."""
    slope, along = lines.slope, lines.along
    is_sure = (along > times * lines.noise) & (np.abs(slope - 1) > SURE * lines.doubt)
    is_clipped = (slope > _CLIPPED) & (slope < 1.1) & (along < may_clip * lines.noise)
    # GPTQ may pour the errors of one huge input into another, whose weights are a little like its own.
    is_incidental = (slope > 0.3) & (slope < 2) & (along < lines.rest / 8)
    return np.asarray(is_sure & ~is_clipped & ~is_incidental)


def _some(is_odd: Array, lines: Sums, kind: str) -> str:
    first = int(is_odd.argmax())
    is_scaled = lines.rest[first] < lines.along[first]
    how = f"has a factor of {lines.slope[first]:.3g}" if is_scaled else "is one"
    return f"{int(is_odd.sum())} of its {len(is_odd)} {kind}s are too far off; {kind} {first} {how}"


def _shifted(
    steps: Array, sums: Sums, limit: float, size: int, where: str, mine: str, other: str
) -> Iterator[Fault]:
    """The mean error in steps of the grid, less what the slope makes of a mean of the original."""
    shifts = ratio(steps[0] - (sums.slope - 1) * steps[1], steps[2])
    # Had the mean been taken out, so much error would be left in each part.
    rest = np.maximum(
        sums.rest * (steps[2] / steps[2].sum() if sums.rest.ndim == 0 else 1) - shifts**2 * steps[2], 0
    )
    count = size / len(shifts)
    is_off = np.abs(shifts) > limit + SURE * np.sqrt(ratio(rest + steps[2] / 12, count * steps[2]))
    if is_off.any():
        shift = float(shifts[is_off][0])
        steps_off = max(round(abs(shift)), 1)
        moved = f"{mine}'s is {other}'s {'plus' if shift > 0 else 'less'} about {steps_off} x its step{where}"
        cause = f"as when zero points are off by {'one' if steps_off == 1 else 'so many'}"
        yield Fault("zero_points", f"{moved}, {cause}", int(is_off.sum() * count))


def _reordered(pair: Pair, tally: Tally, odd_rows: Array, odd_columns: Array) -> Iterator[Fault]:
    """Looks for the first wrong columns, and then rows, elsewhere in the first rows of the original."""
    bands = [rows for rows in pair.bands if rows.start < 128]
    x, y = (np.concatenate([*source(bands)]) for source in (pair.original, pair.quantised))
    for kind, is_odd, ours, theirs in (("column", odd_columns, x.T, y.T), ("row", odd_rows, x, y)):
        if not len(odd := np.flatnonzero(is_odd[: len(ours)])[:32]) or ours.shape[1] < 32:
            continue
        ours, theirs = (
            ratio(each, np.linalg.norm(each, axis=1, keepdims=True)) for each in (ours, theirs[odd])
        )
        likeness = theirs @ ours.T
        found = likeness.argmax(1)
        if (is_moved := (found != odd) & (likeness.max(1) > 0.75)).mean() > 0.7:
            is_whole = kind == "column" and not ((found - odd)[is_moved] % tally.width).any()
            example = f"{kind} {odd[is_moved][0]} holds {kind} {found[is_moved][0]}"
            count = int(is_odd.sum()) * (tally.height if kind == "column" else pair.columns)
            yield Fault("reordered", f"its {'group' if is_whole else kind}s are permuted: {example}", count)


def _tuned(tally: Tally, total: Sums) -> tuple[float, float] | None:
    """The error is fitted to the original and to its change together, since quantising may shrink both."""
    dd, dx, de = tally.tuning
    if not (dd and total.xx and total.slope > 0 and (apart := dd - dx * dx / total.xx) > 1e-4 * dd):
        return None
    missing = (de - dx * total.xe / total.xx) / apart
    slope = total.slope - missing * dx / total.xx
    noise = max(float(total.rest) - missing**2 * apart, float(total.noise)) / total.size
    return float(1 + missing / slope), math.sqrt(noise / apart) / abs(float(slope))
