"""The tensors that several ranks hold, put together again from their shares and copies."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations, takewhile

import numpy as np

from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.learning.fitting import Fitter, Node, Unfit
from shardcheck.mappings.learning.numbering import Numbered
from shardcheck.mappings.learning.origins import Origins
from shardcheck.mappings.ranks import Cuts
from shardcheck.mappings.weight_files import RANKED
from shardcheck.tensors.dtypes import Array


def rank_and_name(name: str) -> tuple[int, str]:
    """Raises `Unfit`."""
    if not (found := RANKED.fullmatch(name)):
        raise Unfit("its ranks hold the same names for some configs only")
    return int(found[1]), found[2]


def holdings(origins: Origins, sources: Mapping[str, Numbered]) -> Iterator[list[str]]:
    """The names that stand for one tensor. Ranks may have one name for different layers or experts."""
    for alike in grouped(origins.answer, lambda name: rank_and_name(name)[1]):
        places = {name: _place(origins, sources, name) for name in alike}
        # A share may be all padding.
        yield from [alike] if len({*places.values()} - {None}) < 2 else grouped(alike, places.__getitem__)


def _place(origins: Origins, sources: Mapping[str, Numbered], name: str) -> tuple[int, ...] | None:
    """The layer and the expert that it is of, as far as it is of one."""
    numbers = origins.numbers[name]
    if not (own := numbers[numbers >= 0]).size:
        return None
    owners = [owner for owner, _ in origins.by_owner(own)]
    columns = zip(*(sources[origins.names[owner]].numbers for owner in owners), strict=False)
    place = [each[0] for each in takewhile(lambda each: len({*each}) == 1, columns)]
    source = origins.sources[origins.names[owners[0]]]
    if source.ndim > numbers.ndim:
        # One expert of those that the model stacks.
        slices = np.unique(
            (own[origins.owners(own) == owners[0]] - origins.starts[owners[0]]) // source[0].size
        )
        return (*place, *slices.tolist()) if slices.size == 1 else (*place,)
    is_stack_of_one = source.ndim < numbers.ndim and len(numbers) == 1
    return (*place[:-1],) if is_stack_of_one else (*place,)


def gathered(fitter: Fitter, shares: Sequence[Array], expected: Cuts) -> tuple[Node, Cuts]:
    """The steps that make the whole, and how it is cut. Raises `Unfit`.

    Copies of a KV head look like copies of the tensor, so cuts that are `expected` come first.
    """
    if len({each.shape for each in shares}) == 1:
        if expected and _repeat_after(shares, math.prod(count for _, count in expected)):
            with suppress(Unfit):
                return fitter.fit(_joined(shares, expected)), expected
        distinct = next(count for count in divisors(len(shares)) if _repeat_after(shares, count))
        if distinct == 1:
            return fitter.fit(shares[0]), ()
        found = []
        for cuts in _ways_to_cut(shares[0].ndim, distinct):
            with suppress(Unfit):
                found.append((fitter.fit(_joined(shares, cuts)), cuts))
        if found:
            return min(found, key=lambda each: each[0].count())
    raise Unfit("is not shared evenly among ranks")


def divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _repeat_after(shares: Sequence[Array], count: int) -> bool:
    return not len(shares) % count and all(map(np.array_equal, shares, shares[count:]))


def _ways_to_cut(ndim: int, count: int) -> Iterator[Cuts]:
    yield from (((axis, count),) for axis in range(ndim))
    for outer in divisors(count)[1:-1]:
        yield from (((a, outer), (b, count // outer)) for a, b in permutations(range(ndim), 2))


def _joined(shares: Sequence[Array], cuts: Cuts) -> Array:
    for axis, count in reversed(cuts):
        shares = [np.concatenate(shares[at : at + count], axis) for at in range(0, len(shares), count)]
    return shares[0]
