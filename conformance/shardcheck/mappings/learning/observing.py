"""One answer as steps on the model's tensors, and what it adds and leaves out."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from shardcheck.mappings.learning.fitting import Fitter, Node, Unfit, in_turns
from shardcheck.mappings.learning.numbering import Numbered, counts_in, numbered
from shardcheck.mappings.learning.origins import PADDING, Origins
from shardcheck.mappings.weight_files import RANKED
from shardcheck.models.configs import Config
from shardcheck.tensors.dtypes import Array

# Fewer equal parts are such as q, k and v, and no experts.
_LEAST_COUNTED = 4


class Target(NamedTuple):
    name: str
    node: Node
    # The axis that ranks share.
    shard: int | None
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


def observe(config: Config, origins: Origins, joins_ranks: bool) -> Observation:
    """With `joins_ranks`, ranks hold equal shares or copies of the same tensors. Raises `Unfit`."""
    dtypes = {name: array.dtype.name for name, array in origins.sources.items()}
    seen = Observation(config, numbered(origins.sources, counts_in(config)), dtypes)
    holders = _holders(origins.answer) if joins_ranks else {name: [name] for name in origins.answer}
    for name, held in holders.items():
        seen.ranks, numbers = len(held), [origins.numbers[each] for each in held]
        if all((each < 0).all() for each in numbers):
            is_zero = all((each == PADDING).all() for each in numbers)
            (seen.zeros if is_zero else seen.derived).extend(held)
            continue
        functions = {index: each for one in held for index, each in origins.functions[one].items()}
        try:
            node, shard = _fitted(Fitter(origins, functions), numbers)
        except Unfit as unfit:
            raise Unfit(f"{name} {unfit}") from unfit
        seen.targets.append(Target(name, node, shard, origins.answer[held[0]].dtype.name))
    sizes = enumerate(array.size for array in origins.sources.values())
    seen.left_out = [origins.names[index] for index, size in sizes if origins.lost(index) == size]
    seen.targets = _with_splits(seen.targets, counts_in(config))
    return seen


def _holders(answer: Mapping[str, Array]) -> dict[str, list[str]]:
    holders = defaultdict(list)
    for name in answer:
        holders[found[2] if (found := RANKED.fullmatch(name)) else name].append(name)
    if len({len(held) for held in holders.values()}) > 1:
        raise Unfit("its ranks hold different names")
    return holders


def _fitted(fitter: Fitter, shares: list[Array]) -> tuple[Node, int | None]:
    if all(np.array_equal(shares[0], each) for each in shares[1:]):
        return fitter.fit(shares[0]), None
    found = []
    for axis in range(shares[0].ndim) if len({each.shape for each in shares}) == 1 else ():
        with suppress(Unfit):
            found.append((fitter.fit(np.concatenate(shares, axis)), axis))
    if not found:
        raise Unfit("is not shared evenly among ranks")
    return min(found, key=lambda each: each[0].count())


def _with_splits(targets: list[Target], counts: Collection[int]) -> list[Target]:
    """Selections that tile an axis between them become the parts of one split."""
    selections: dict[tuple[Node, int], set[tuple[float, ...]]] = defaultdict(set)
    for node in (node for target in targets for node in _walk(target.node) if node.op == "select"):
        selections[node.of[0], node.fixed[0]].add(node.sizes)

    @cache
    def resolved(node: Node) -> Node:
        of = tuple(map(resolved, node.of))
        if node.op != "select":
            return node._replace(of=of)
        return _part(node, sorted(selections[node.of[0], node.fixed[0]]), counts)._replace(of=of)

    return [target._replace(node=resolved(target.node)) for target in targets]


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for each in node.of:
        yield from _walk(each)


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
