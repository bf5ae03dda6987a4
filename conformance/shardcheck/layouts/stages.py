"""Dealing numbered layers or experts out over a mesh axis, and the names that ranks then know them by."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from shardcheck.contract.errors import InputError
from shardcheck.contract.patterns import Names
from shardcheck.layouts.layout import VIRTUAL_STAGE, DealRule, Layout


class Dealt(NamedTuple):
    rule: DealRule
    place: int
    virtual_stage: int
    # Where the number stands in the name, and what it is within its stage.
    span: tuple[int, int]
    local_number: int


def deal(layout: Layout, names: Names) -> dict[str, list[Dealt]]:
    """For each mesh axis, the first rule that matches a tensor deals it."""
    dealt: dict[str, list[Dealt]] = defaultdict(list)
    taken = set[tuple[str, str]]()
    for index, rule in enumerate(layout.deal):
        free = (name for name in names.matching(rule.pattern) if (name, rule.over) not in taken)
        numbers = {name: found for name in free if (found := rule.number_in(name))}
        if not numbers:
            continue
        size, total = layout.sizes[rule.over], max(int(found[0]) for found in numbers.values()) + 1
        stops = list(itertools.accumulate(rule.counts))
        stages = len(stops) or size * (rule.virtual or 1)
        where = f"{layout.origin}: deal[{index}]: {rule.match!r} counts from 0 to {total - 1}"
        if stops and stops[-1] != total:
            raise InputError(f"{where}, but counts add up to {stops[-1]}")
        if not stops and total % stages:
            raise InputError(f"{where}, which {stages} stages cannot share equally; give counts")
        for name, found in numbers.items():
            stage, local = divmod(number := int(found[0]), max(total // stages, 1))
            if stops:
                stage = bisect.bisect_right(stops, number)
                local = number - stops[stage] + rule.counts[stage]
            dealt[name].append(Dealt(rule, stage % size, stage // size, found.span(), local))
            taken.add((name, rule.over))
    return dealt


def local_name(name: str, dealt: Collection[Dealt], prefix: str) -> str:
    """`prefix` is that of the tensor's shard rules."""
    local = {each.span: each.local_number for each in dealt if each.rule.local}
    for (start, stop), number in sorted(local.items(), reverse=True):
        name = f"{name[:start]}{number}{name[stop:]}"
    prefixes = (each.rule.prefix.replace(VIRTUAL_STAGE, str(each.virtual_stage)) for each in dealt)
    return "".join([prefix, *prefixes, name])
