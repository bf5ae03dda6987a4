"""One answer as steps on the model's tensors, and what it adds and leaves out."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from shardcheck.mappings.learning.fitting import Fitter, Node, Unfit, in_turns
from shardcheck.mappings.learning.gathering import gathered, holdings, rank_and_name
from shardcheck.mappings.learning.numbering import Numbered, counts_in, numbered
from shardcheck.mappings.learning.origins import PADDING, Origins, without_numbers
from shardcheck.mappings.ranks import Cuts
from shardcheck.models.configs import Config

# Fewer equal parts are such as q, k and v, and no experts.
_LEAST_COUNTED = 4


class Target(NamedTuple):
    name: str
    node: Node
    cuts: Cuts
    # The ranks that have it.
    holders: tuple[int, ...]
    dtype: str


@dataclass
class Observation:
    config: Config
    sources: Mapping[str, Numbered]
    dtypes: Mapping[str, str]
    ranks: int = 1
    targets: list[Target] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    zeros: list[str] = field(default_factory=list)
    derived: list[str] = field(default_factory=list)


class Observer:
    """With `joins_ranks`, ranks hold equal shares or copies. Otherwise a rank is only a part of a name."""

    def __init__(self, joins_ranks: bool) -> None:
        self._joins_ranks = joins_ranks
        # How each kind of tensor was cut when it was last seen.
        self._cuts: dict[tuple[str, str], Cuts] = {}

    def observe(self, config: Config, origins: Origins) -> Observation:
        """Raises `Unfit`."""
        dtypes = {name: array.dtype.name for name, array in origins.sources.items()}
        seen = Observation(config, numbered(origins.sources, counts := counts_in(config)), dtypes)
        for held in holdings(origins, seen.sources) if self._joins_ranks else ([n] for n in origins.answer):
            ranks, names = zip(*map(rank_and_name, held), strict=True) if self._joins_ranks else ((0,), held)
            seen.ranks, numbers = max(seen.ranks, ranks[-1] + 1), [origins.numbers[each] for each in held]
            if all((each < 0).all() for each in numbers):
                is_zero = all((each == PADDING).all() for each in numbers)
                (seen.zeros if is_zero else seen.derived).extend(held)
                continue
            functions = {index: each for one in held for index, each in origins.functions[one].items()}
            first = origins.names[origins.owners(max(each.max() for each in numbers))]
            kind = without_numbers(names[0]), seen.sources[first].pattern
            try:
                node, self._cuts[kind] = gathered(
                    Fitter(origins, functions), numbers, self._cuts.get(kind, ())
                )
            except Unfit as unfit:
                raise Unfit(f"{names[0]} {unfit}") from unfit
            dtype = origins.answer[held[0]].dtype.name
            seen.targets.append(Target(names[0], node, self._cuts[kind], ranks, dtype))
        sizes = enumerate(array.size for array in origins.sources.values())
        seen.left_out = [origins.names[index] for index, size in sizes if origins.lost(index) == size]
        seen.targets = _with_splits(seen.targets, counts)
        return seen


def _with_splits(targets: list[Target], counts: Collection[int]) -> list[Target]:
    """Selections that tile an axis between them become the parts of one split."""
    selections: dict[tuple[Node, int], set[tuple[float, ...]]] = defaultdict(set)
    for node in (node for target in targets for node in target.node.walk() if node.op == "select"):
        selections[node.of[0], node.fixed[0]].add(node.sizes)

    @cache
    def resolved(node: Node) -> Node:
        of = tuple(map(resolved, node.of))
        if node.op != "select":
            return node._replace(of=of)
        return _part(node, sorted(selections[node.of[0], node.fixed[0]]), counts)._replace(of=of)

    return [target._replace(node=resolved(target.node)) for target in targets]


def _part(select: Node, parts: list[tuple[float, ...]], counts: Collection[int]) -> Node:
    (axis, extent, is_dropped), own = select.fixed, select.sizes
    if sorted(place for part in parts for place in part) == [*range(extent)]:
        labels, index = np.empty(extent, int), parts.index(own)
        for number, part in enumerate(parts):
            labels[np.array(part, int)] = number
        groups, runs = in_turns(labels)
        if groups == 1 == len({*runs}) and len(parts) >= _LEAST_COUNTED and len(parts) in counts:
            return Node("counted", (), (axis, is_dropped), (len(parts), index))
        if len(runs) == len(parts):
            return Node("part", (), (axis, is_dropped, index), (groups, max(runs), *map(len, parts)))
    if is_dropped or own[-1] - own[0] + 1 != len(own):
        raise Unfit("a tensor is cut into parts that no statement gives")
    return Node("slice", (), (axis,), (own[0], own[-1] + 1))
