"""Sorting records into groups."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from shardcheck.layouts.fragments import Fragment, Target

T = TypeVar("T")
P = TypeVar("P", bound=Fragment | Target)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Groups and their members keep the order of the items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def copies(parts: Iterable[P]) -> list[list[P]]:
    """The holders of each distinct piece of one tensor, in the order of the pieces and then of the ranks."""
    in_order = sorted(parts, key=lambda part: (part.box, part.flat_range or (), part.rank))
    return grouped(in_order, lambda part: (part.box, part.flat_range))
