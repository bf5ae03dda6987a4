"""Names with placeholders, and finding the tensors that they stand for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from shardcheck.layouts.grouping import grouped
from shardcheck.mappings.expressions import Scope, parse

PLACEHOLDERS = ("LAYER_ID", "EXPERT_ID")
STAR = "*"
_KINDS_SHOWN = 4
FORMULA = re.compile(r"\$\{([^{}]*)\}")
_FIELD = re.compile(r"(\$\{[^{}]*\}|\$LAYER_ID|\$EXPERT_ID|\*)")


def variables_in(name: str) -> set[str]:
    return {each for each in PLACEHOLDERS if each in name} | ({STAR} & {*FORMULA.sub("", name)})


def filled(name: str, numbers: Mapping[str, int], scope: Scope) -> str:
    def number(found: re.Match[str]) -> str:
        if formula := FORMULA.fullmatch(found[0]):
            return str(scope.size(_parsed(formula[1])))
        return str(numbers[found[0].lstrip("$")])

    return _FIELD.sub(number, name)


def some_of(names: Sequence[str]) -> str:
    """One of each of the first few kinds."""
    shown = [alike[0] for alike in grouped(names, _letters)][:_KINDS_SHOWN]
    return ", ".join(shown) + f" and {len(names) - len(shown)} more" * (len(names) > len(shown))


class NameIndex:
    """A model may have a million names, so a pattern is tried only on those that have its letters."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_letters: dict[str, dict[str, None]] = defaultdict(dict)
        self.add(names)

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self._by_letters[_letters(name)][name] = None

    def remove(self, name: str) -> None:
        self._by_letters[_letters(name)].pop(name, None)

    def matches(self, pattern: str) -> Iterator[tuple[str, dict[str, int]]]:
        """Each name, with the number of each variable. A formula stands for any number."""
        parts = _FIELD.split(pattern)
        regex = re.compile("(0|[1-9][0-9]{0,17})".join(map(re.escape, parts[::2])))
        variables = [each.lstrip("$") for each in parts[1::2]]
        for name in self._by_letters.get(_letters("".join(parts[::2])), ()):
            if found := regex.fullmatch(name):
                pairs = {*zip(variables, map(int, found.groups()), strict=True)}
                if len(pairs) == len(numbers := dict(pairs)):
                    yield name, numbers


_parsed = cache(parse)
_NO_DIGITS = str.maketrans("", "", "0123456789")


def _letters(name: str) -> str:
    return name.translate(_NO_DIGITS)
