"""Evidence is a pair for `shardcheck.compare`, with what the judge also knows of any wrong tensor."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.engine import Rule
from shardcheck.compare.numbers import bits, narrower
from shardcheck.compare.pair import ArrayPair
from shardcheck.tensors.dtypes import NUMPY, Array


class Evidence(ArrayPair):
    """One tensor of the answer that is there, and wrong."""

    def __init__(self, name: str, expected: Array, actual: Array) -> None:
        super().__init__(expected, actual)
        self.name = name

    def padding(self) -> Array:
        """Which of its elements are the target's padding."""
        raise NotImplementedError

    def stored(self) -> Iterable[Array]:
        """Tensors that hold all that it is made of, as they were before any cast."""
        raise NotImplementedError

    def shards(self) -> Iterable[tuple[str, Array]]:
        """The source's pieces of it, each with what to call it."""
        raise NotImplementedError

    def base(self) -> Array | None:
        """What it was before an adapter was merged, if one is."""
        raise NotImplementedError

    @property
    def is_only_cast(self) -> bool:
        """Whether it would be right in its own dtype, or as right as that allows."""
        return (
            self.a.shape == self.b.shape
            and bool(narrower(self.a.dtype, self.b.dtype))
            and not self.comparable
        )

    @cached_property
    @np.errstate(all="ignore")
    def comparable(self) -> Self | None:
        """The same in one dtype, so that another dtype hides nothing. None if nothing else differs."""
        if self.is_comparable:
            return self
        if self.a.shape != self.b.shape or not (dtype := narrower(self.a.dtype, self.b.dtype)):
            return None
        recast = copy.copy(self)
        del recast.wrong
        ArrayPair.__init__(
            recast, *(t.astype("float64").astype(NUMPY[dtype]) for t in (self.expected, self.actual))
        )
        return recast if recast.wrong.any() else None


E = TypeVar("E", bound=Evidence)


def of_values(*rules: Callable[[E], Finding | None]) -> Rule[E]:
    """Rules that need two tensors of one shape and dtype, as one that takes any."""

    def first_that_holds(evidence: E) -> Finding | None:
        alike = evidence.comparable
        return next(filter(None, (rule(alike) for rule in rules)), None) if alike else None

    return first_that_holds


def is_among(values: Array, tensors: Iterable[Array]) -> Array:
    """For each value, whether a tensor of its dtype has its bits."""
    others = [bits(tensor).ravel() for tensor in tensors if tensor.dtype == values.dtype]
    return np.isin(bits(values), np.concatenate(others) if others else [])
