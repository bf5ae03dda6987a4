"""A fault that a port might have, as a change to the reference."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardcheck.logits.probe import Changes, Values


@dataclass(frozen=True)
class Suspect:
    # For `Outcome.cause`.
    name: str
    text: str
    changes: Changes = field(default_factory=dict)
    # Gives the tensors on disk that the fault replaces.
    edit: Callable[[Values], Values] | None = None
    # Given transformers' module, changes its code for a while.
    patch: Callable[[Any], AbstractContextManager[Any]] | None = None


class Dial(NamedTuple):
    """A positive number that a port may have wrong by any factor."""

    right: float
    suspect: Callable[[float], Suspect]


class Cause(NamedTuple):
    name: str
    text: str
    # How it was confirmed.
    evidence: str
