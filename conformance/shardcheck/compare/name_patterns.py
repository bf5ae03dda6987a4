"""Many names fold into one pattern, such as `layers.{0..7}.{k,v}`, that means exactly those names."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from shardcheck.compare.naming import listed

Token: TypeAlias = int | str
# The choices for each token of a name.
_Row: TypeAlias = tuple[frozenset[Token], ...]
# A token of another name: itself, or the place of ours that it follows, and what it adds to that number.
_Link: TypeAlias = Token | tuple[int, int]

_TOKEN = re.compile(r"[0-9]+|[./]|[^0-9./]+")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
# Fewer names are easier to read one by one.
_LEAST_NAMES = 4
_MOST_PATTERNS = 12


class Pattern(NamedTuple):
    text: str
    names: list[str]


def folded(names: Iterable[str]) -> list[Pattern]:
    return [_pattern(row) for row in _rows(map(_tokens, names))]


def exactly(names: Iterable[str]) -> str:
    """One phrase that names these tensors and no others. Past a dozen patterns, it counts the rest."""
    order = {name: number for number, name in enumerate(names)}
    patterns = [_pattern(row) for row in _rows(map(_tokens, order), least=1)]
    patterns.sort(key=lambda each: min(map(order.__getitem__, each.names)))
    rest = sum(len(each.names) for each in patterns[_MOST_PATTERNS:])
    texts = [each.text for each in patterns[:_MOST_PATTERNS]] + [f"{rest} more"] * bool(rest)
    return listed(texts, len(texts))


def folded_pairs(pairs: Iterable[tuple[str, str]]) -> list[tuple[Pattern, str]]:
    """For names that each have a partner: a pattern, and that of its partners, whose choices go in step."""
    partners = {_tokens(name): _tokens(partner) for name, partner in pairs}

    def fold(at_a_distance: bool) -> list[tuple[_Row, _Row]]:
        alike = defaultdict(list)
        for name, partner in partners.items():
            alike[_links(name, partner, at_a_distance)].append(name)
        return [(row, _followed(row, links)) for links, names in alike.items() for row in _rows(names)]

    # Partners may keep their distance, as shifted layers do, or all be the same, as a repeated layer is.
    return [(_pattern(row), _text(other)) for row, other in min(fold(True), fold(False), key=len)]


def _pattern(row: _Row) -> Pattern:
    return Pattern(_text(row), ["".join(map(str, tokens)) for tokens in _members(row)])


@cache
def _only(token: Token) -> frozenset[Token]:
    """Shared, since a model may have a million tokens and only a few hundred kinds of them."""
    return frozenset([token])


def _tokens(name: str) -> tuple[Token, ...]:
    return tuple(int(each) if _NUMBER.fullmatch(each) else each for each in _TOKEN.findall(name))


def _members(row: _Row) -> list[tuple[Token, ...]]:
    return list(itertools.product(*map(sorted, row)))


def _rows(names: Iterable[tuple[Token, ...]], least: int = _LEAST_NAMES) -> list[_Row]:
    """Numbers fold first. Words then fold only among names that are a pattern already."""
    rows, few = [], []
    for row in _joined([tuple(map(_only, name)) for name in names], int):
        if math.prod(map(len, row)) >= least:
            rows.append(row)
        else:
            few += [tuple(map(_only, name)) for name in _members(row)]
    return [*_joined(rows, str), *few]


def _joined(rows: list[_Row], kind: type) -> list[_Row]:
    """Rows that differ in one place alone become one, so no name is gained or lost."""
    places = {place for row in rows for place, choices in enumerate(row) if isinstance(min(choices), kind)}
    for place in sorted(places, reverse=True):
        alike: dict[object, list[_Row]] = defaultdict(list)
        for row in rows:
            may_join = place < len(row) and isinstance(min(row[place]), kind) and row[place].isdisjoint("./")
            alike[(row[:place], row[place + 1 :]) if may_join else row].append(row)
        rows = [
            (*first[:place], first[place].union(*(row[place] for row in others)), *first[place + 1 :])
            if others
            else first
            for first, *others in alike.values()
        ]
    return rows


def _links(name: Sequence[Token], partner: Sequence[Token], at_a_distance: bool) -> tuple[_Link, ...]:
    """The two are lined up at their starts and their ends, as far as they agree."""
    links: list[_Link] = list(partner)
    for direction in (-1, 1):
        ours, theirs = range(len(name))[::direction], range(len(partner))[::direction]
        for place, other in zip(ours, theirs, strict=False):
            if name[place] != partner[other]:
                break
            links[other] = place, 0
    # What lies between may still hold numbers that go together.
    linked = {link[0] for link in links if isinstance(link, tuple)}
    free = [
        (place, token) for place, token in enumerate(name) if isinstance(token, int) and place not in linked
    ]
    wanting = [(other, link) for other, link in enumerate(links) if isinstance(link, int)]
    for (place, token), (other, number) in zip(free, wanting, strict=False):
        if at_a_distance or token == number:
            links[other] = place, number - token
    return tuple(links)


def _followed(row: _Row, links: Sequence[_Link]) -> _Row:
    return tuple(
        frozenset(each + link[1] if isinstance(each, int) else each for each in row[link[0]])
        if isinstance(link, tuple)
        else _only(link)
        for link in links
    )


def _text(row: _Row) -> str:
    return "".join(str(*choices) if len(choices) == 1 else _choices(choices) for choices in row)


def _choices(choices: frozenset[Token]) -> str:
    if numbers := sorted(each for each in choices if isinstance(each, int)):
        groups = itertools.groupby(enumerate(numbers), lambda each: each[1] - each[0])
        runs = ([number for _, number in run] for _, run in groups)
        return (
            "{"
            + ",".join(f"{run[0]}..{run[-1]}" if run[2:] else ",".join(map(str, run)) for run in runs)
            + "}"
        )
    return "{" + ",".join(sorted(map(str, choices))) + "}"
