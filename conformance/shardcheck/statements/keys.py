"""Matching placeholders and `*` against a table's keys, without a scan for each name."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from shardcheck.contract.text import suggestion
from shardcheck.statements.tables import split_key

PLACEHOLDER = re.compile(r"(\$LAYER_ID_OFFSET|\$LAYER_ID|\$EXPERT_ID)")
_DIGITS = "0123456789"
_NO_DIGITS = str.maketrans("", "", _DIGITS + "*")
_NUMBER = "[0-9]{1,18}"

_NEIGHBOURS = 100


def nearest(name: str, known: Iterable[str]) -> str:
    """`suggestion` for a model's many names: it looks only at those that start or end most alike."""
    forwards = sorted(known)
    backwards = sorted(each[::-1] for each in forwards)
    close = _around(name, forwards) + [each[::-1] for each in _around(name[::-1], backwards)]
    return suggestion(name, close)


def _around(name: str, ordered: list[str]) -> list[str]:
    place = bisect.bisect(ordered, name)
    return ordered[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]


class Keys:
    """The keys of one table, without their optimizer suffixes."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = keys

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys(split_key(key)[0] for key in self._keys)

    def add(self, names: Iterable[str]) -> None:
        new = [name for name in dict.fromkeys(names) if name not in self.names]
        _index_by_letters(new, self._by_letters)
        _index_by_surroundings(new, self._by_surroundings)
        self.names.update(dict.fromkeys(new))

    def ids(self, name: str) -> dict[str, list[int]]:
        """The ascending values of each placeholder in the name; nothing if no key matches."""
        pattern, seen = "", set()
        for index, part in enumerate(PLACEHOLDER.split(name)):
            if index % 2:
                pattern += f"(?P={part[1:]})" if part in seen else f"(?P<{part[1:]}>{_NUMBER})"
                seen.add(part)
            else:
                pattern += re.escape(part).replace(r"\*", _NUMBER)
        candidates = self._by_letters.get(PLACEHOLDER.sub("", name).translate(_NO_DIGITS), [])
        matches = list(filter(None, map(re.compile(pattern).fullmatch, candidates)))
        return {each: sorted({int(found[each[1:]]) for found in matches}) for each in seen if matches}

    def starred(self, name: str) -> list[str]:
        """The keys that a name with `*` stands for, in numeric order."""
        head, _, tail = name.partition("*")
        found = []
        for key in self._by_surroundings.get((head.rstrip(_DIGITS), tail.lstrip(_DIGITS)), ()):
            number = key[len(head) : len(key) - len(tail)]
            if number and key == head + number + tail:
                found.append((len(number.lstrip("0")), number.lstrip("0"), key))
        return [key for *_, key in sorted(found)]

    @cached_property
    def _by_letters(self) -> dict[str, list[str]]:
        return _index_by_letters(self.names, defaultdict(list))

    @cached_property
    def _by_surroundings(self) -> dict[tuple[str, str], list[str]]:
        return _index_by_surroundings(self.names, defaultdict(list))


def _index_by_letters(names: Iterable[str], index: dict[str, list[str]]) -> dict[str, list[str]]:
    for name in names:
        index[name.translate(_NO_DIGITS)].append(name)
    return index


def _index_by_surroundings(
    names: Iterable[str], index: dict[tuple[str, str], list[str]]
) -> dict[tuple[str, str], list[str]]:
    for name in names:
        for run in re.finditer("[0-9]+", name):
            index[name[: run.start()], name[run.end() :]].append(name)
    return index
