"""What a seeded bug is, and how a class becomes one."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

C = TypeVar("C", bound=type)

# The kinds of bug that people report, most frequent first, and then those of our other rules.
Kind = Literal[
    "fused-order",
    "axis-order",
    "adapter-keys",
    "uneven-shards",
    "incomplete-accepted",
    "padding",
    "ties",
    "lora-scale",
    "local-index",
    "dtype",
    "replicas",
    "non-contiguous",
    "block-quantised",
    "validation",
    "statements",
    "manifest",
    "token-blocks",
    "model-names",
    "model-experts",
    "model-optimizer",
    "model-parallel",
    "model-twice",
]


@dataclass(frozen=True)
class Bug:
    name: str
    description: str
    kind: Kind
    # Each of these is a true account of what it does to values; see compare/causes.py.
    causes: tuple[str, ...]
    implementation: type

    @property
    def spec(self) -> str:
        """Its value for `--impl`."""
        return f"{self.implementation.__module__}:{self.implementation.__name__}"


SEEDED: list[Bug] = []


def bug(kind: Kind, *causes: str) -> Callable[[C], C]:
    """Enter a class in the catalogue. Its name and docstring say what the mistake is."""

    def register(implementation: C) -> C:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", implementation.__name__).lower()
        SEEDED.append(Bug(name, inspect.cleandoc(implementation.__doc__ or ""), kind, causes, implementation))
        return implementation

    return register
