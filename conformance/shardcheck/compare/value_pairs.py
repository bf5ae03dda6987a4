"""Dtypes of up to 16 bits have few values, and a pair of them that was seen before says nothing new.

Where one side follows from the other, as by a factor, a few thousand pairs stand for all the elements.
"""

import numpy as np

from shardcheck.tensors.dtypes import Array

_VALUES = 2**16
_UNSEEN = _VALUES - 1
_SLICE_ELEMENTS = 2**19
_PROBE_ELEMENTS = 2**12
# A shorter stretch does not repay a table.
_LEAST_ELEMENTS = 2**16


class SeenPairs:
    """Remembers the latest partner of each of A's values, or of each of B's."""

    def __init__(self, by_b: bool = False) -> None:
        self._by_b, self._partners = by_b, np.full(_VALUES, _UNSEEN, np.uint16)
        # The first slices are short, since nearly all of their pairs are new.
        self._step = _PROBE_ELEMENTS

    @classmethod
    def if_few(cls, a: Array, b: Array) -> "SeenPairs | None":
        """If at their start most elements differ, and one side follows from the other."""
        x, y = a[:_PROBE_ELEMENTS], b[:_PROBE_ELEMENTS]
        if a.size >= _LEAST_ELEMENTS and 2 * np.count_nonzero(x != y) > x.size:
            partners = np.empty(_VALUES, np.uint16)
            for by_b, (keys, values) in enumerate(((x, y), (y, x))):
                partners[keys] = values
                if np.array_equal(partners.take(keys), values):
                    return cls(bool(by_b))
        return None

    def new(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Both sides' bits of every pair that no earlier call returned, and perhaps of a few that one did."""
        keys, values = (b, a) if self._by_b else (a, b)
        found, start = [], 0
        while start < a.size:
            x, y = keys[start : start + self._step], values[start : start + self._step]
            is_new = self._partners.take(x, mode="wrap") != y
            if y.max() == _UNSEEN:
                is_new |= y == _UNSEEN
            places = is_new.nonzero()[0]
            self._partners[x[places]] = y[places]
            found.append(start + places)
            start, self._step = start + x.size, min(4 * self._step, _SLICE_ELEMENTS)
        places = np.concatenate(found)
        return a[places], b[places]
