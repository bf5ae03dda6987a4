"""Where each element of an answer came from, told by values alone.

An element of 16 bits, or one that a function has rounded, is not unique. So runs of neighbours are looked up
first, and single elements only among what is left.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from shardcheck.compare.run_table import UNKNOWN
from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.learning.guessing import UNCHANGED, Function, guess
from shardcheck.mappings.learning.lookups import LONG, SHORT, Runs, Singles
from shardcheck.tensors.dtypes import FLOATS, Array

PADDING = -1
_LONGEST_VECTOR = 2048


@lru_cache(maxsize=4096)
def without_numbers(name: str) -> str:
    return re.sub("[0-9]+", "#", name)


class Origins:
    """Elements are numbered through the sources, in their order."""

    def __init__(self, sources: Mapping[str, Array], answer: Mapping[str, Array]) -> None:
        self.sources, self.answer, self.names = sources, answer, [*sources]
        self.starts = np.cumsum([0, *(array.size for array in sources.values())])
        # For each tensor of the answer: each element's number, or `PADDING` or `UNKNOWN`.
        self.numbers = {name: np.full(array.shape, UNKNOWN) for name, array in answer.items()}
        # What it did to the elements of each source, by that source's index.
        self.functions: dict[str, dict[int, Function]] = defaultdict(dict)
        # Those with elements that other elements are equal to, so that a number may be another's.
        self.unsure: set[str] = set()
        self._found = np.zeros(self.starts[-1], bool)
        # The tensors of the answer that have elements still to be found.
        self._pending = {name for name, array in answer.items() if array.any()}
        self._find()

    def owners(self, numbers: Array) -> Array:
        """Indexes into `names`, and -1 for what is from none."""
        return np.searchsorted(self.starts, numbers, "right") - 1

    def by_owner(self, flat: Array) -> list[tuple[int, Array]]:
        """Each source that these numbers are of, with their places among them."""
        first, last = self.owners(np.array([flat.min(), flat.max()])).tolist()
        if first == last:
            return [(first, np.arange(flat.size))]
        owners = self.owners(flat)
        order = np.argsort(owners, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
        return [(int(owners[places[0]]), places) for places in parts]

    def lost(self, index: int) -> int:
        """How many elements of this source are nowhere in the answer."""
        found = self._found[self.starts[index] : self.starts[index + 1]]
        return found.size - int(np.count_nonzero(found))

    def _find(self) -> None:
        self._match_wholes()
        self._match_unique()
        self._match_runs(None, LONG)
        # A tensor may be written twice, as a tied head is.
        self._match_runs(None, LONG, everywhere=True)
        self._match_runs(None, SHORT)
        for function in [None, *self._match_functions()]:
            self._match_runs(function, SHORT)
            self._match_singles(function)
        for name, numbers in self.numbers.items():
            if (unknown := numbers == UNKNOWN).any():
                numbers[unknown & (self.answer[name] == 0)] = PADDING

    def _open(self, name: str) -> Array:
        """Which of its elements are still to be found."""
        return np.asarray((self.numbers[name] == UNKNOWN) & (self.answer[name] != 0))

    def _open_by_dtype(self) -> list[list[str]]:
        names = (name for name in self.answer if name in self._pending)
        return grouped(names, lambda name: self.answer[name].dtype)

    def _candidates(
        self, function: Function | None, dtype: np.dtype[Any], everywhere: bool = False
    ) -> Iterator[tuple[Array, Array]]:
        """The numbers and the values that each source would have in an answer."""
        for index, array in enumerate(self.sources.values()):
            is_float = array.dtype.name in FLOATS
            if is_float == (dtype.name in FLOATS) and (everywhere or self.lost(index)):
                values = function.forwards(array, dtype) if function and is_float else array.astype(dtype)
                yield np.arange(self.starts[index], self.starts[index + 1]).reshape(array.shape), values

    def _settle(self, name: str, numbers: Array, function: Function | None) -> None:
        new = (numbers >= 0) & (self.numbers[name] == UNKNOWN)
        self.numbers[name][new] = taken = numbers[new]
        self._found[taken] = True
        if taken.size == new.size or (taken.size and not self._open(name).any()):
            self._pending.discard(name)
        if function and function != UNCHANGED:
            self.functions[name] |= dict.fromkeys(np.unique(self.owners(taken)).tolist(), function)

    def _match_wholes(self) -> None:
        """Most tensors only change their names."""
        for names in self._open_by_dtype():
            candidates = self._candidates(None, self.answer[names[0]].dtype, everywhere=True)
            by_bytes: dict[bytes, Array | None] = {}
            for own, values in candidates:
                key = values.tobytes()
                by_bytes[key] = None if key in by_bytes else own
            for name in names:
                if (numbers := by_bytes.get(self.answer[name].tobytes())) is not None:
                    self._settle(name, numbers.reshape(self.answer[name].shape), None)

    def _match_unique(self) -> None:
        """In float32 a value is most often one element's alone, which is far quicker to look up than runs."""
        for names in (some for some in self._open_by_dtype() if self.answer[some[0]].dtype == np.float32):
            table = Singles(self._candidates(None, np.dtype(np.float32), everywhere=True))
            for name in names:
                if (numbers := table.numbers_of(self.answer[name])) is not None:
                    self._settle(name, numbers, None)

    def _match_runs(self, function: Function | None, length: int, everywhere: bool = False) -> None:
        for depth in (1, 2, 3):
            for names in self._open_by_dtype():
                candidates = self._candidates(function, self.answer[names[0]].dtype, everywhere)
                if table := Runs(candidates, depth, length):
                    for name in names:
                        self._settle(name, table.numbers_of(self.answer[name]), function)

    def _match_functions(self) -> list[Function]:
        found, hopeless = list[Function](), set[str]()
        floats = [name for name, array in self.answer.items() if array.dtype.name in FLOATS]
        for name in floats:
            if without_numbers(name) in hopeless or name not in self._pending:
                continue
            alike = [other for other in floats if without_numbers(other) == without_numbers(name)]
            if not (function := self._pair(name) or self._pair_many(alike)):
                hopeless.add(without_numbers(name))
            elif function not in found:
                found.append(function)
                # Where libraries round differently, each tensor is better paired by itself.
                if not function.slack(self.answer[name].dtype) or name in self._pending:
                    self._match_runs(function, LONG, everywhere=True)
        return found

    def _untouched(self) -> list[int]:
        arrays = enumerate(self.sources.values())
        return [n for n, array in arrays if array.dtype.name in FLOATS and self.lost(n) == array.size]

    def _pair(self, name: str) -> Function | None:
        """A function of one whole source, which may have another copy in the answer."""
        places = self.numbers[name] == UNKNOWN
        places = places if places.all() and self._open(name).sum() >= places.size - 1 else self._open(name)
        target, untouched = self.answer[name][places], self._untouched()
        again = sorted({index for functions in self.functions.values() for index in functions})
        for index in (*untouched, *again):
            source = self.sources[self.names[index]].ravel()
            if source.size == target.size and (function := guess(source, target)):
                orders = (
                    each for each in _regular_orders(source.size) if function.gives(source[each], target)
                )
                if (order := next(orders, None)) is None:
                    self._match_runs(function, LONG, everywhere=True)
                    made = function.forwards(source, target.dtype).astype(np.float64)
                    order = np.argsort(made, kind="stable")[np.argsort(target.astype(np.float64)).argsort()]
                    is_exact = np.unique(made).size == made.size and not function.slack(target.dtype)
                    self.unsure |= {name} if self._open(name).any() and not is_exact else set()
                numbers = np.full(places.shape, UNKNOWN)
                numbers[places] = self.starts[index] + order
                self._settle(name, numbers, function)
                return function
        return None

    def _pair_many(self, names: list[str]) -> Function | None:
        """A function of all the sources of one kind, which may have been stacked or cut."""
        target = np.concatenate([self.answer[name][self._open(name)] for name in names])
        for some in grouped(self._untouched(), lambda index: without_numbers(self.names[index])):
            source = np.concatenate([self.sources[self.names[index]].ravel() for index in some])
            if source.size == target.size and (function := guess(source, target)):
                return function
        return None

    def _match_singles(self, function: Function | None) -> None:
        for names in self._open_by_dtype():
            if not (candidates := [*self._candidates(function, self.answer[names[0]].dtype)]):
                continue
            numbers, values = (np.concatenate([pair[n].ravel() for pair in candidates]) for n in (0, 1))
            left = np.flatnonzero(~self._found[numbers])
            left = left[np.argsort(values[left].astype(np.float64), kind="stable")]
            numbers, values = numbers[left], values[left].astype(np.float64)
            for name in names:
                places, found = self._open(name), np.full(self.answer[name].shape, UNKNOWN)
                wanted = self.answer[name][places].astype(np.float64)
                error = np.abs(wanted) * function.slack(self.answer[name].dtype) if function else 0
                first, stop = (
                    np.searchsorted(values, wanted - error),
                    np.searchsorted(values, wanted + error, "right"),
                )
                # A few elements of a tensor that is new may be equal to some by chance.
                if not ((first < stop).all() or (self.numbers[name] >= 0).any()):
                    continue
                found[places] = np.where(first < stop, numbers[first.clip(max=numbers.size - 1)], UNKNOWN)
                self._settle(name, found, function)
                if (stop - first > 1).any() or (self.answer[name].itemsize < 4 and (first < stop).any()):
                    self.unsure.add(name)
                    self._found[numbers[np.isin(values, values[first[first < stop]])]] = True


def _regular_orders(size: int) -> Iterator[Array]:
    """As it is; and for a vector, with the two halves of each head interleaved, or the reverse."""
    yield (places := np.arange(size))
    for heads in (n for n in range(1, size // 4 + 1) if size % (2 * n) == 0 and size <= _LONGEST_VECTOR):
        yield from (
            places.reshape(shape).swapaxes(1, 2).ravel() for shape in ((heads, 2, -1), (heads, -1, 2))
        )
