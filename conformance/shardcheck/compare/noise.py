"""Adding up how a quantised matrix differs from its original: by row, by column and by group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardcheck.tensors.dtypes import Array

# A group's error may be so many times what a matrix's may.
_GROUP_ERROR = 5
# In squares of the noise, the error that a factor of the group's own may account for.
_GROUP_ALONG = 25
# An importance matrix may fit a scale to one element whose code is 1, and so move it by half.
_SEARCH = 0.6
_SAMPLE = 128
# Sums of squares of lesser numbers stay finite.
_HUGE = 2.0**45


class Grain(NamedTuple):
    """How much noise plain rounding adds. It is worked out from the original, which no fault can widen."""

    # How many rows and columns share a scale.
    block: tuple[int, int]
    # The noise's root mean square has these parts: shares of the block's peak, of the element itself and
    # of the matrix's peak, and a constant.
    of_block: float = 0
    of_element: float = 0
    of_matrix: float = 0
    least: float = 0
    # How many times that noise a whole matrix may have.
    slack: float = 1.5
    # Its inputs may be quantised in turn, each making up for the errors of those before, as in GPTQ.
    is_compensated: bool = False
    # Its scales may be fitted to the few elements that matter most, as in llama.cpp.
    is_searched: bool = False
    # Where scales are rounded in turn, about their mean, the noise also has this share of the mean peak.
    of_mean: float = 0

    @property
    def is_even(self) -> bool:
        """Its grid has equal steps."""
        return self.of_element < self.of_block * 2 and self.of_element < 0.02

    @property
    def needs_peak(self) -> bool:
        return bool(self.of_matrix or (self.of_block and self.block[0] > 1))


class Sums(NamedTuple):
    """Over some elements, where x is the original and e the error. Each is a number, or one for each line."""

    size: Array
    xx: Array
    xe: Array
    ee: Array
    # What ee would be after plain rounding.
    noise: Array

    def total(self) -> "Sums":
        return Sums(*(np.asarray(np.sum(each, dtype=np.float64)) for each in self))

    @property
    def slope(self) -> Array:
        """The factor that takes the original closest to the quantised values."""
        return 1 + ratio(self.xe, self.xx)

    @property
    def yy(self) -> Array:
        """The sum of squares of the quantised values."""
        return np.asarray(self.xx + 2 * self.xe + self.ee)

    @property
    def along(self) -> Array:
        """The part of ee which that factor accounts for."""
        return np.asarray(self.xe * ratio(self.xe, self.xx))

    @property
    def rest(self) -> Array:
        return np.asarray(np.maximum(self.ee - self.along, 0))

    @property
    def doubt(self) -> Array:
        """The standard error of the slope."""
        return np.asarray(np.sqrt(ratio(np.maximum(self.rest, self.noise), self.size * self.xx)))


class Places(NamedTuple):
    """How many there are of something, and the row and column of the first."""

    number: int = 0
    first: tuple[int, int] = (0, 0)

    def more(self, where: Array, top: int, columns: Array) -> "Places":
        if not (number := int(np.count_nonzero(where))):
            return self
        row, place = np.argwhere(where)[0]
        return Places(
            self.number + number, self.first if self.number else (top + int(row), int(columns[place]))
        )


class Tally:
    """Takes a matrix some rows at a time, and keeps a few numbers for each row and column."""

    def __init__(self, grains: Sequence[Grain], columns: int, peak: float, groups: Array | None) -> None:
        """The first grain gives the groups. `groups` has that of each column, if they are not in order."""
        self.grain, self._others, self._peak = grains[0], grains[1:], peak
        self._order = None if groups is None else np.argsort(groups, kind="stable")
        self.width = min(self.grain.block[1], columns)
        starts = np.arange(0, columns, self.width)
        self._firsts = starts if self._order is None else self._order[starts]
        self._counts = np.diff(starts, append=columns).astype(np.float32)
        self._rows: list[Array] = []
        self._columns, self._group_noise = np.zeros((4, columns)), np.zeros(len(starts))
        self.height, self.greatest = 0, 0.0
        # Elements that are not finite on one side, and groups that are too far off.
        self.broken, self.stray = Places(), Places()
        # For each column of groups, the squared error that their own factors account for, and the noise.
        self.uneven = np.zeros((2, len(starts)))
        # Of the quantised side's sum of squares, what the original accounts for with a factor for each group.
        self.alike = 0.0
        # For each column of groups, the sums of e x step, x x step and step squared.
        self.steps = np.zeros((3, len(starts)))
        # In the first rows' worst column of groups, the squared error of large elements over that of small.
        self.growth = 1.0
        # In the first rows, the share of the groups whose largest element has gone to the grid's other end.
        self.wrapped = 0.0
        # Where d is the original less its base: the sums of dd, dx and de.
        self.tuning = np.zeros(3)

    @property
    def rows(self) -> Sums:
        return Sums(*np.concatenate(self._rows, axis=1, dtype=np.float64)[:5])

    @property
    def row_steps(self) -> Array:
        return np.concatenate(self._rows, axis=1, dtype=np.float64)[5:]

    @property
    def columns(self) -> Sums:
        size, xx, xe, ee = self._columns
        noise = np.repeat(self._group_noise / self._counts, self.width)[: len(size)]
        return Sums(size, xx, xe, ee, noise if self._order is None else noise[np.argsort(self._order)])

    @np.errstate(all="ignore")
    def add(self, x: Array, y: Array, base: Array | None = None) -> None:
        e = y - x
        by_group, by_column, greatest = self._sums(x, e)
        if not (by_column[::2] < _HUGE**2).all():
            x, e = self._finite(x, y, e)
            by_group, by_column, greatest = self._sums(x, e)
        self.greatest = max(self.greatest, greatest)
        if base is not None:
            d = x - base
            sums = np.array([_by_column(d, each) for each in (d, x, e)], np.float64)
            self.tuning += sums[:, np.isfinite(sums).all(0)].sum(1)
        xs, es, counts = self._grouped(x), self._grouped(e), self._counts
        xx, xe, ee = by_group
        noise, step = self._noise(self.grain, xs, xx, counts)
        for grain in self._others:
            own = _grouped(x, min(grain.block[1], x.shape[1]))
            more = self._noise(grain, own, _added(np.square(own)), own.shape[2])[0]
            noise = noise + more.sum(1, keepdims=True) * counts / x.shape[1]
        groups = Sums(np.broadcast_to(counts, xx.shape), xx, xe, ee, noise)
        steps = np.array([_added(es), _added(xs), step * counts])
        steps *= step
        rows = np.vstack([np.full(len(x), x.shape[1]), _added(by_group), _added(noise), _added(steps)])
        kept = self._tame(rows[3], rows[4])
        self._add_groups(groups, Sums(*rows[:5, :, None].astype(np.float32)), kept)
        # At 2 bits, ordinary elements are clipped too, so the error grows with them anyway.
        is_fine = self.grain.is_even and self.grain.of_block < 0.1
        if not self.height and self.grain.is_compensated and is_fine:
            self.growth = _growth(xs[:_SAMPLE], es[:_SAMPLE], Sums(*(each[:_SAMPLE] for each in groups)))
        if not self.height:
            self.wrapped = _wrapped(xs[:_SAMPLE], es[:_SAMPLE], (noise / counts)[:_SAMPLE])
        self.steps += _down(steps)
        self._rows.append(rows)
        self.height += len(x)
        if not isinstance(kept, slice):
            by_column, noise = self._sums(x[kept], e[kept])[1], noise[kept]
        self._columns[0] += len(noise)
        self._columns[1:4] += by_column
        self._group_noise += _down(noise)

    def _tame(self, errors: Array, noise: Array) -> Array | slice:
        """GPTQ may leave a few rows so far off that they would outweigh the rest of each column."""
        count = min(int(np.count_nonzero(errors > self.grain.slack**2 * noise)), len(errors) // 20)
        return (
            np.argsort(ratio(errors, noise))[:-count] if count and self.grain.is_compensated else slice(None)
        )

    def _sums(self, x: Array, e: Array) -> tuple[Array, Array, float]:
        """xx, xe and ee of each group and of each column, and the greatest error."""
        product, by_group, by_column = np.empty_like(e, order="C"), [], []
        for pair in ((x, x), (x, e), (e, e)):
            by_column.append(_down(np.multiply(*pair, out=product)))
            by_group.append(_added(self._grouped(product)))
        place = int(product.argmax())
        # The squares of tiny errors are 0.
        greatest = abs(float(e.flat[place])) if product.flat[place] > 2**-126 else float(np.abs(e).max())
        return np.array(by_group), np.array(by_column), greatest

    def _grouped(self, values: Array) -> Array:
        return _grouped(values if self._order is None else values.take(self._order, 1), self.width)

    def _noise(self, grain: Grain, xs: Array, xx: Array, counts: Array | int) -> tuple[Array, Array]:
        """For each group, the noise's sum of squares, and the step of its grid."""
        if not grain.of_block or (grain.block[0] > len(xs) and self._peak):
            peaks = np.full_like(xx, self._peak)
        else:
            # Integers order magnitudes as floats do, and their maximum is quicker.
            magnitudes = (xs.view(np.int32) & 0x7FFFFFFF).ravel()
            peaks = np.maximum.reduceat(magnitudes, np.arange(0, xs.size, xs.shape[2]))
            peaks = peaks.view(np.float32).reshape(xx.shape)
            if (height := grain.block[0]) > 1:
                peaks = np.maximum.reduceat(peaks, range(0, len(xx), height))[np.arange(len(xx)) // height]
        spread, floor = peaks * grain.of_block, (grain.of_matrix * self._peak) ** 2 + grain.least**2
        floor += (grain.of_mean * float(peaks.mean())) ** 2 if grain.of_mean else 0
        return (np.square(spread) + floor) * counts + grain.of_element**2 * xx, spread * 12**0.5

    def _add_groups(self, groups: Sums, rows: Sums, kept: Array | slice) -> None:
        # A group may be given the errors of the rest of its row, or share part of its scale with it.
        noise = np.maximum(groups.noise, rows.noise / len(self._counts))
        gains = ratio(groups.xe, groups.xx)
        along = gains * groups.xe
        # Only these can be stray, and most bands have none.
        if (groups.ee > 0.9 * min(_GROUP_ALONG, _GROUP_ERROR**2) * groups.noise).any():
            self.stray = self.stray.more(self._is_stray(groups, rows, noise), self.height, self._firsts)
        self.alike += float((groups.xx + 2 * groups.xe + along).sum())
        # No one group may weigh much, and nor may a factor that they all have.
        sample = np.sort(gains.ravel()[:: 1 + 2 * (gains.size // 1000)])
        usual = (sample[len(sample) // 2] + sample[(len(sample) - 1) // 2]) / 2
        uneven = np.minimum(np.square(gains - usual) * groups.xx, _GROUP_ALONG * noise)
        by_chance = (groups.ee - along) / np.maximum(self._counts - 1, 1)
        self.uneven += [_down((uneven - by_chance)[kept]), _down(noise[kept])]

    def _is_stray(self, groups: Sums, rows: Sums, noise: Array) -> Array:
        along, limit = groups.along, self.grain.slack**2 * noise
        if self.grain.is_compensated:
            others = (rows.ee - groups.ee) / max(len(self._counts) - 1, 1)
            noise, limit = np.where(others > limit, others, noise), np.maximum(limit, others)
        is_stray = (along > _GROUP_ALONG * noise) & (along > groups.ee / 2)
        is_stray |= groups.ee - along > _GROUP_ERROR**2 * limit
        if self.grain.is_searched:
            is_stray &= groups.ee > _SEARCH**2 * groups.xx
        elif self.width >= 16:
            is_stray |= (along > _GROUP_ALONG * groups.noise) & (along > 0.95 * groups.ee)
        return np.asarray(is_stray)

    def _finite(self, x: Array, y: Array, e: Array) -> tuple[Array, Array]:
        is_usable = (np.abs(x) < _HUGE) & (np.abs(e) < _HUGE)
        is_broken = ~is_usable & (x != y) & ~(np.isnan(x) & np.isnan(y))
        self.broken = self.broken.more(is_broken, self.height, np.arange(x.shape[1]))
        return np.where(is_usable, x, 0), np.where(is_usable, e, 0)


def _growth(xs: Array, es: Array, groups: Sums) -> float:
    """The largest elements are left out, since they may be clipped."""
    if len(xs) < _SAMPLE / 2 or xs.shape[2] < 16:
        return 1
    sizes, errors = np.square(xs) * ratio(groups.size, groups.xx)[..., None], np.square(es)
    errors *= ratio(groups.size, groups.noise)[..., None]
    large, small = (
        ratio(np.einsum("rgi,rgi->gi", errors, chosen), chosen.sum(0))
        for chosen in (((sizes > 1) & (sizes < 3)).astype(np.float32), (sizes < 0.25).astype(np.float32))
    )
    return float(np.median(large / np.maximum(small, 1), axis=1).max())


def _wrapped(xs: Array, es: Array, noise: Array) -> float:
    """Such an element has changed its sign, and moved five steps or more. One or two may be chance."""
    places = np.abs(xs).argmax(2)[..., None]
    x, e = (np.take_along_axis(each, places, 2)[..., 0] for each in (xs, es))
    count = int(np.count_nonzero((x * e < -1.25 * x * x) & (e * e > 12 * 5**2 * noise)))
    return count / x.size if count > 2 else 0


def ratio(top: Array, bottom: Array) -> Array:
    """0 where the bottom is."""
    return np.asarray(top / np.where(bottom, bottom, np.inf))


def peak_of(values: Array) -> float:
    peak = max(float(values.max()), -float(values.min()))
    return peak if peak < _HUGE else float(np.abs(values).max(where=np.abs(values) < _HUGE, initial=0))


def _added(values: Array) -> Array:
    """Along the last axis. BLAS adds short runs several times as fast as `sum` does."""
    return np.asarray(values @ np.ones(values.shape[-1], np.float32))


def _down(values: Array) -> Array:
    """Along the last axis but one."""
    return np.asarray(np.ones(values.shape[-2], np.float32) @ values)


def _by_column(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("rc,rc->c", a, b))


def _grouped(values: Array, width: int) -> Array:
    if short := -values.shape[1] % width:
        values = np.pad(values, ((0, 0), (0, short)))
    return np.ascontiguousarray(values).reshape(len(values), -1, width)
