"""Which numbers in a model's names count its layers and its experts."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from shardcheck.mappings.names import PLACEHOLDERS
from shardcheck.models.configs import Config, meaning

_NUMBER = re.compile(r"(?<![^.])(0|[1-9][0-9]*)(?![^.])")


class Numbered(NamedTuple):
    # With $LAYER_ID and $EXPERT_ID.
    pattern: str
    numbers: tuple[int, ...]


def counts_in(config: Config) -> set[int]:
    return {value for value in meaning(config).values() if type(value) is int}


def numbered(names: Iterable[str], counts: Collection[int]) -> dict[str, Numbered]:
    """A list of modules counts if it runs from 0 without a gap. A short one must also be in the config."""
    split = {name: _NUMBER.split(name) for name in names}
    lists: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for parts in split.values():
        for at in range(1, len(parts), 2):
            lists[*parts[:at:2]].add(int(parts[at]))
    counting = {
        key
        for key, seen in lists.items()
        if seen == {*range(len(seen))}
        and (len(seen) in counts or len(seen) > 2 or key[-1].endswith("layers."))
    }
    found = {}
    for name, parts in split.items():
        places = [at for at in range(1, len(parts), 2) if (*parts[:at:2],) in counting][: len(PLACEHOLDERS)]
        written = {at: f"${each}" for at, each in zip(places, PLACEHOLDERS, strict=False)}
        pattern = "".join(written.get(at, part) for at, part in enumerate(parts))
        found[name] = Numbered(pattern, tuple(int(parts[at]) for at in places))
    return found
