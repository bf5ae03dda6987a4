"""Drawing only what an implementation has declared that it can do."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hypothesis import strategies as st

from shardcheck.corpus.features.opt_in import undeclared

T = TypeVar("T")


@dataclass(frozen=True)
class Choices:
    """Every choice shrinks towards its plainest value."""

    draw: st.DrawFn
    features: Collection[str] | None

    def allows(self, *features: str) -> bool:
        return not undeclared(features, self.features)

    def sometimes(self, *features: str, one_in: int = 4) -> bool:
        return self.allows(*features) and self.pick([False] * (one_in - 1) + [True])

    def pick(self, options: Sequence[T]) -> T:
        return options[self.number(0, len(options) - 1)]

    def number(self, least: int, most: int) -> int:
        return self.draw(st.integers(least, most))

    def numbers(self, count: int, least: int, most: int) -> list[int]:
        return [self.number(least, most) for _ in range(count)]
