"""What an answer shows to be wrong by itself: elements lost or invented, and its own rule broken."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardcheck.compare.run_table import UNKNOWN
from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.learning.numbering import counts_in, numbered
from shardcheck.mappings.learning.origins import Origins, without_numbers
from shardcheck.mappings.weight_files import RANKED
from shardcheck.models.configs import meaning
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import FLOATS, Array

# The logits of a text need none of these parts, so each may be left out whole.
_TOWER = re.compile(
    r"(?:^|\.)(\w*(?:vis(?:ual|ion)|audio|image|speech|modal_projector|mm_projector)\w*|mtp|pooler|talker)\."
)
_WORKED_OUT = re.compile(r"inv_freq|masked_bias|causal_mask|position_ids")


class Fault(NamedTuple):
    # One of the judge's causes, or none.
    cause: str | None
    text: str
    tensors: Sequence[str]


@dataclass(frozen=True)
class _Use:
    """What one tensor of the answer takes from one layer or expert."""

    target: str
    source: str
    numbers: tuple[int, ...]
    # Equal for those that are treated alike.
    treatment: Hashable


class Accounts:
    def __init__(self, origins: Origins, model: Model) -> None:
        self._origins, self._model = origins, model
        self._numbered = numbered(origins.sources, counts_in(model.config))
        lost = {name: origins.lost(index) for index, name in enumerate(origins.names)}
        self._lost = {name: count for name, count in lost.items() if count}
        self.added = [name for name, numbers in origins.numbers.items() if (numbers < 0).all()]
        self.left_out = [
            name
            for some in grouped(origins.names, self._part)
            if self._part(some[0]) and all(lost[name] == origins.sources[name].size for name in some)
            for name in some
        ]

    def faults(self) -> list[Fault]:
        return [*self._unaccounted()] or [*self._broken_rules()]

    def _part(self, name: str) -> str | None:
        """The part that it belongs to, if the logits do not need that."""
        if (tensor := self._model.tensors.get(name)) and tensor.optional:
            return tensor.optional
        found = _TOWER.search(name) or _WORKED_OUT.search(name)
        return found and without_numbers(name[: found.end()])

    def _unaccounted(self) -> Iterator[Fault]:
        origins = self._origins
        floats = {name: array for name, array in origins.answer.items() if array.dtype.name in FLOATS}
        # A mask, which is added whole, may have infinities.
        wild = {
            n: int((np.isnan(a) if n in self.added else ~np.isfinite(a)).sum()) for n, a in floats.items()
        }
        foreign = {n: int((a == UNKNOWN).sum()) for n, a in origins.numbers.items() if n not in self.added}
        lost = {name: self._lost[name] for name in self._lost if name not in self.left_out}
        whole = {name: count for name, count in lost.items() if count == origins.sources[name].size}
        for counts, cause, what in (
            (wild, None, "of the answer are not finite"),
            (
                {n: c for n, c in foreign.items() if c > wild.get(n, 0)},
                None,
                "of the answer are not the model's",
            ),
            (
                {n: c for n, c in lost.items() if n not in whole},
                None,
                "of the model are nowhere in the answer",
            ),
        ):
            if names := [name for name, count in counts.items() if count]:
                yield Fault(cause, f"{sum(counts.values())} elements {what}", names)
        if whole:
            yield Fault(None if self.added else "dropped", "tensors that the logits need are lost", [*whole])

    def _broken_rules(self) -> Iterator[Fault]:
        uses: dict[str, list[_Use]] = defaultdict(list)
        for name, numbers in self._origins.numbers.items():
            if name not in self.added and (fault := self._enter(name, numbers, uses)):
                yield fault
                return
        unsure = {use.source for each in uses.values() for use in each if use.target in self._origins.unsure}
        kinds = self._layer_kinds()
        for alike in grouped(uses, lambda name: self._numbered[name].pattern):
            for same in grouped(alike, lambda name: kinds.get(self._list_and_layer(name))):
                yield from self._unlike([name for name in same if name not in unsure], uses)
            if unsure.isdisjoint(alike):
                yield from _out_of_order([use for name in alike for use in uses[name]])

    def _enter(self, name: str, numbers: Array, uses: dict[str, list[_Use]]) -> Fault | None:
        """Adds this tensor's uses of the model's. Within it, layers and experts must come in order."""
        origins = self._origins
        flat, firsts = numbers.ravel(), {}
        for owner, places in origins.by_owner(flat):
            if owner >= 0:
                source, offsets = origins.names[owner], flat[places] - origins.starts[owner]
                firsts[source] = places[0]
                # A stack puts each part elsewhere, so only the distances within a part count.
                treatment: tuple[Hashable, ...] = (
                    origins.functions[name].get(owner),
                    (places - places[0]).tobytes(),
                    offsets.tobytes(),
                )
                # Ranks may stack different numbers of parts.
                treatment += without_numbers(name), numbers.shape[1:], origins.answer[name].dtype
                uses[source].append(_Use(name, source, self._numbered[source].numbers, hash(treatment)))
        return self._mixed(name, sorted(firsts, key=firsts.__getitem__), uses)

    def _mixed(self, name: str, sources: list[str], uses: dict[str, list[_Use]]) -> Fault | None:
        kinds = grouped(sources, lambda source: self._numbered[source].pattern)
        counted = [numbers for some in kinds if (numbers := [self._numbered[s].numbers for s in some])[0]]
        if name in self._origins.unsure:
            return None
        if any(numbers != sorted(numbers) for numbers in counted):
            return Fault(_cause(counted[0]), "layers or experts are stacked out of order", [name])
        layers = {frozenset(each[0] for each in numbers) for numbers in counted}
        if len(layers) > 1 and all(len(each) == 1 for each in layers):
            return Fault("layer_order", "tensors of different layers are joined", [name])
        # In a tensor of many layers, the order of its kinds is no one layer's.
        is_of_one = all(len(each) == 1 for each in layers)
        parts = tuple(self._numbered[some[0]].pattern for some in kinds) if is_of_one else ()
        for source in sources:
            uses[source][-1] = replace(uses[source][-1], treatment=(uses[source][-1].treatment, parts))
        return None

    def _list_and_layer(self, name: str) -> tuple[str, tuple[int, ...]]:
        pattern, numbers = self._numbered[name]
        return pattern.partition("$")[0], numbers[:1]

    def _layer_kinds(self) -> dict[tuple[str, tuple[int, ...]], Hashable]:
        """A converter may treat a dense layer, or one with a window, unlike the others."""
        lists = [value for value in meaning(self._model.config).values() if isinstance(value, list)]
        layers = grouped(self._origins.names, self._list_and_layer)
        depths = Counter(self._list_and_layer(names[0])[0] for names in layers)
        kinds: dict[tuple[str, tuple[int, ...]], Any] = {}
        for names in layers:
            start, layer = key = self._list_and_layer(names[0])
            said = [str(each[number]) for number in layer for each in lists if len(each) == depths[start]]
            kinds[key] = (
                frozenset((self._numbered[n].pattern, self._origins.sources[n].shape) for n in names),
                *said,
            )
        return kinds

    def _unlike(self, sources: list[str], uses: dict[str, list[_Use]]) -> Iterator[Fault]:
        treated = grouped(
            sources, lambda name: frozenset(Counter(use.treatment for use in uses[name]).items())
        )
        if len(treated) > 1:
            usual, odd, *_ = sorted(treated, key=len, reverse=True)
            yield Fault(None, f"{odd[0]} is treated unlike {usual[0]}", [use.target for use in uses[odd[0]]])


def _cause(numbers: Sequence[tuple[int, ...]]) -> str:
    """Of numbers that are not in order."""
    layers = [each[0] for each in numbers]
    return "expert_order" if layers == sorted(layers) else "layer_order"


def _out_of_order(uses: list[_Use]) -> Iterator[Fault]:
    """The numbers in the answer's names must rise as those in the model's do, and evenly."""

    def rank_and_part(use: _Use) -> Hashable:
        return (found[1] if (found := RANKED.fullmatch(use.target)) else None), use.treatment

    def in_name(use: _Use) -> list[int]:
        return [*map(int, re.findall("[0-9]+", use.target))]

    for some in grouped(uses, rank_and_part):
        some.sort(key=lambda use: (in_name(use), use.numbers))
        for before, use in pairwise(some):
            if use.numbers < before.numbers and len({each.source for each in some}) == len(some):
                text = f"{before.source} became {before.target}, and {use.source} became {use.target}"
                yield Fault(_cause([before.numbers, use.numbers]), f"out of order: {text}", [use.target])
                return
