"""Names that an implementation probably meant as one of ours."""

import difflib
import inspect
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import Any

from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import OPERATIONS
from shardcheck.contract.protocol import Greeting

Misses = list[tuple[str, str]]
_ATTRIBUTES = [field.name for field in fields(Greeting) if field.name not in ("operations", "near_misses")]


def in_class(implementation: Any) -> Misses:
    """A name may be near by chance, so only swapped letters raise `InputError`."""
    kind = implementation if isinstance(implementation, type) else type(implementation)
    members = dict(getattr(implementation, "__dict__", {}))
    for base in kind.__mro__:
        members |= vars(base) if base.__module__ == kind.__module__ else {}
    # What the class's own code calls is a helper.
    called = {
        name for each in members.values() if inspect.isfunction(each) for name in each.__code__.co_names
    }
    public = [name for name in members if not name.startswith("_")]
    methods = [name for name in public if callable(getattr(implementation, name, None))]
    declared = [name for name in (*OPERATIONS, *_ATTRIBUTES) if hasattr(implementation, name)]
    misses = _near([name for name in methods if name not in called], OPERATIONS, declared)
    misses += _near([name for name in public if name not in methods], _ATTRIBUTES, declared)
    for name, meant in misses:
        if sorted(name) == sorted(meant) and name not in called:
            raise InputError(
                f"{kind.__name__} has {name!r}, which means nothing to us; did you mean {meant!r}?"
            )
    return [(name, meant) for name, meant in misses if name not in called or sorted(name) == sorted(meant)]


def in_greeting(message: dict[str, Any]) -> Misses:
    operations = message["operations"]
    return _near(message, _ATTRIBUTES, message) + _near(operations, OPERATIONS, operations)


def _near(names: Iterable[str], known: Collection[str], declared: Collection[str]) -> Misses:
    absent = [name for name in known if name not in declared]
    return [
        (name, meant)
        for name in names
        if name not in known
        for meant in difflib.get_close_matches(name.lower(), absent, n=1, cutoff=0.8)
        or [each for each in absent if sorted(each) == sorted(name) and each[0] == name[0]]
    ]
