"""Layouts: a mesh of ranks, and rules that say which piece of each tensor a rank holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from shardcheck.contract import limits, schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import load_toml, suggestion


@dataclass(frozen=True)
class ShardRule:
    match: str
    dims: dict[str, int] = field(default_factory=dict)
    order: tuple[str, ...] = ()
    on: dict[str, int | tuple[int, ...]] = field(default_factory=dict)
    sections: tuple[int, ...] = ()
    pad_to: int = 1
    before: tuple[int, ...] | None = None
    after: tuple[int, ...] | None = None


@dataclass(frozen=True)
class FlatRule:
    match: str | tuple[str, ...]
    over: str
    align: int = 1
    joined: bool = True
    name: str | None = None

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.match,) if isinstance(self.match, str) else self.match

    def matches(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns)


@dataclass(frozen=True)
class ExplicitBox:
    tensor: str
    rank: int = 0
    offset: tuple[int, ...] | None = None
    extent: tuple[int, ...] | None = None
    flat_range: tuple[int, int] | None = None
    before: tuple[int, ...] | None = None
    after: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Layout:
    """schemas/layout.schema.json describes each field."""

    mesh: dict[str, int] = field(default_factory=dict)
    shard: tuple[ShardRule, ...] = ()
    flat: tuple[FlatRule, ...] = ()
    box: tuple[ExplicitBox, ...] = ()
    only: tuple[str, ...] = ("*",)
    deduplicate: bool = False
    origin: str = "layout"

    @property
    def world_size(self) -> int:
        return math.prod(self.mesh.values())

    @property
    def flat_names(self) -> list[str]:
        return [rule.name or f"flat{index}" for index, rule in enumerate(self.flat)]

    def shard_rule(self, name: str) -> ShardRule:
        return next((rule for rule in self.shard if fnmatchcase(name, rule.match)), ShardRule("*"))

    def flat_rule(self, name: str) -> FlatRule | None:
        return next((rule for rule in self.flat if rule.matches(name)), None)

    def warnings(self, names: Mapping[str, object]) -> list[str]:
        """One for each pattern that matches none of these tensors."""
        patterns = [rule.match for rule in self.shard] + [p for rule in self.flat for p in rule.patterns]
        return [
            f"{self.origin}: {pattern!r} matches no tensor{suggestion(pattern, names)}"
            for pattern in patterns + [pattern for pattern in self.only if pattern != "*"]
            if not any(fnmatchcase(name, pattern) for name in names)
        ]


def load_layout(path: Path) -> Layout:
    return parse_layout(load_toml(path), str(path))


def parse_layout(document: Mapping[str, Any], origin: str) -> Layout:
    """Raises an `InputError` that starts with `origin`, as does placing tensors with the result."""
    schemas.validate(document, "layout", origin)
    layout = msgspec.convert({**document, "origin": origin}, Layout)
    if layout.world_size > limits.MAX_WORLD_SIZE:
        raise InputError(f"{origin}: mesh: {layout.world_size} ranks; the limit is {limits.MAX_WORLD_SIZE}")
    for index, rule in enumerate(layout.shard):
        where = f"{origin}: shard[{index}]"
        for key, axes in (("dims", rule.dims), ("on", rule.on)):
            for axis in axes:
                _check_axis(layout, axis, f"{where}.{key}")
        if rule.order and sorted(rule.order) != sorted(rule.dims):
            raise InputError(f"{where}.order: must list exactly the mesh axes in dims")
        if rule.sections and not rule.dims:
            raise InputError(f"{where}.sections: needs dims, to say which dimension has them")
        for axis, places in rule.on.items():
            if max(places if isinstance(places, tuple) else (places,)) >= layout.mesh[axis]:
                raise InputError(f"{where}.on: {axis} counts from 0 to {layout.mesh[axis] - 1}")
    for index, flat in enumerate(layout.flat):
        _check_axis(layout, flat.over, f"{origin}: flat[{index}].over")
        if flat.name and layout.flat_names.count(flat.name) > 1:
            raise InputError(f"{origin}: flat[{index}].name: another rule is also named {flat.name!r}")
    return layout


def _check_axis(layout: Layout, axis: str, where: str) -> None:
    if axis not in layout.mesh:
        raise InputError(f"{where}: the mesh has no axis {axis!r}{suggestion(axis, layout.mesh)}")
