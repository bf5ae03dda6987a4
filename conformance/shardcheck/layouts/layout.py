"""Layouts: a mesh of ranks, and rules that say which piece of each tensor a rank holds."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from shardcheck.contract import limits, schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.patterns import Names
from shardcheck.contract.text import load_toml, suggestion

NUMBER, VIRTUAL_STAGE = "{n}", "{v}"
_MOST_WARNINGS = 10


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
    heads: int | tuple[int, ...] | None = None
    lengths: tuple[int | tuple[int, ...], ...] = ()
    prefix: str = ""
    also: bool = False

    @property
    def section_heads(self) -> tuple[int, ...]:
        return (self.heads,) * (len(self.sections) or 1) if isinstance(self.heads, int) else self.heads or ()

    @property
    def section_lengths(self) -> tuple[tuple[int, ...], ...]:
        """The schema lets `lengths` hold only numbers, for every section alike, or only lists."""
        numbers = tuple(length for length in self.lengths if isinstance(length, int))
        lists = tuple(lengths for lengths in self.lengths if isinstance(lengths, tuple))
        return (numbers,) * (len(self.sections) or 1) if numbers else lists


@dataclass(frozen=True)
class DealRule:
    match: str
    over: str
    counts: tuple[int, ...] = ()
    virtual: int | None = None
    local: bool = False
    prefix: str = ""

    @property
    def pattern(self) -> str:
        """Matches at least the names that the rule does."""
        return self.match.replace(NUMBER, "[0-9]*")

    def number_in(self, name: str) -> re.Match[str] | None:
        """The first whole number in a name that can stand for {n}."""
        head, _, tail = self.match.partition(NUMBER)
        for found in re.finditer(r"(?<![0-9])[0-9]{1,18}(?![0-9])", name):
            if fnmatchcase(name[: found.start()], head) and fnmatchcase(name[found.end() :], tail):
                return found
        return None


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
    deal: tuple[DealRule, ...] = ()
    meshes: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def world_size(self) -> int:
        return math.prod(self.mesh.values())

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of the axes of every mesh."""
        return {axis: size for mesh in (self.mesh, *self.meshes.values()) for axis, size in mesh.items()}

    @cached_property
    def flat_names(self) -> list[str]:
        return [rule.name or f"flat{index}" for index, rule in enumerate(self.flat)]

    def shard_rules(self, name: str) -> list[ShardRule]:
        return applying(rule for rule in self.shard if fnmatchcase(name, rule.match))

    def warnings(self, tensors: Mapping[str, object]) -> list[str]:
        """Of the patterns that match none of these tensors."""
        names = Names(tensors)
        patterns = [rule.match for rule in self.shard] + [p for rule in self.flat for p in rule.patterns]
        idle = [p for p in patterns + [p for p in self.only if p != "*"] if not names.matching(p)]
        idle += [
            rule.match for rule in self.deal if not any(map(rule.number_in, names.matching(rule.pattern)))
        ]
        found = [f"{p!r} matches no tensor{suggestion(p, tensors)}" for p in idle[:_MOST_WARNINGS]]
        if more := len(idle[_MOST_WARNINGS:]):
            found.append(f"each of {more} more patterns matches no tensor")
        return [f"{self.origin}: {warning}" for warning in found]


def applying(matching: Iterable[ShardRule]) -> list[ShardRule]:
    """Of the rules that match a tensor: the first plain one, and then each that has `also`."""
    rules = list(matching)
    return [rule for rule in rules if not rule.also][:1] + [rule for rule in rules if rule.also]


def load_layout(path: Path) -> Layout:
    return parse_layout(read_layout_file(path), str(path))


def read_layout_file(path: Path) -> dict[str, Any]:
    """Its keys, unchecked. Warns if it has no rules, which is seldom what its author meant."""
    document = load_toml(path)
    if not any(value for key, value in document.items() if key not in ("version", "mesh", "meshes")):
        result = (
            "every rank holds every tensor whole"
            if document.get("mesh")
            else "tensors stay whole, on one rank"
        )
        warnings.warn(f"{path}: has no rules, so {result}", stacklevel=1)
    return document


def parse_layout(document: Mapping[str, Any], origin: str) -> Layout:
    """Raises an `InputError` that starts with `origin`, as does placing tensors with the result."""
    schemas.validate(document, "layout", origin)
    layout = msgspec.convert({**document, "origin": origin}, Layout)
    ranks = max([layout.world_size, *(box.rank + 1 for box in layout.box)])
    if ranks > limits.MAX_LAYOUT_RANKS:
        key = "mesh" if ranks == layout.world_size else "box"
        raise InputError(f"{origin}: {key}: {ranks} ranks; the limit is {limits.MAX_LAYOUT_RANKS}")
    _check_meshes(layout)
    for index, rule in enumerate(layout.shard):
        _check_shard(layout, rule, f"{origin}: shard[{index}]")
    for index, deal in enumerate(layout.deal):
        _check_deal(layout, deal, f"{origin}: deal[{index}]")
    named = Counter(layout.flat_names)
    for index, flat in enumerate(layout.flat):
        _check_axis(layout, flat.over, f"{origin}: flat[{index}].over")
        if flat.name and named[flat.name] > 1:
            raise InputError(f"{origin}: flat[{index}].name: another rule is also named {flat.name!r}")
    return layout


def _check_meshes(layout: Layout) -> None:
    steps: dict[str, tuple[int, int]] = {}
    for name, mesh in [("", layout.mesh), *layout.meshes.items()]:
        where, stride = f"{layout.origin}: meshes.{name}", math.prod(mesh.values())
        if stride != layout.world_size:
            raise InputError(f"{where}: has {stride} ranks, but mesh has {layout.world_size}")
        for axis, size in mesh.items():
            stride //= size
            step = size, stride if size > 1 else 0
            if steps.setdefault(axis, step) != step:
                raise InputError(
                    f"{where}.{axis}: another mesh has this axis over other ranks; give it a new name"
                )


def _check_shard(layout: Layout, rule: ShardRule, where: str) -> None:
    for key, axes in (("dims", rule.dims), ("on", rule.on)):
        for axis in axes:
            _check_axis(layout, axis, f"{where}.{key}")
    if rule.order and sorted(rule.order) != sorted(rule.dims):
        raise InputError(f"{where}.order: must list exactly the mesh axes in dims")
    for axis, places in rule.on.items():
        size = layout.sizes[axis]
        if not all(-size <= place < size for place in (places if isinstance(places, tuple) else (places,))):
            raise InputError(f"{where}.on: {axis} counts from 0 to {size - 1}, or back from -1")
    for key in ("sections", "heads", "lengths"):
        if getattr(rule, key) and not rule.dims:
            raise InputError(f"{where}.{key}: needs dims, to say which dimension has them")
    if rule.heads and rule.lengths:
        raise InputError(f"{where}: give heads or lengths, not both")
    if not rule.heads and not rule.lengths:
        return
    axis, sections = next(iter(rule.dims)), len(rule.sections) or 1
    size = layout.sizes[axis]
    for key, given in (("heads", rule.section_heads), ("lengths", rule.section_lengths)):
        if given and len(given) != sections:
            raise InputError(
                f"{where}.{key}: has an entry for {len(given)} sections, but there are {sections}"
            )
    if any(len(lengths) != size for lengths in rule.section_lengths):
        raise InputError(f"{where}.lengths: needs one length for each of the {size} places of {axis}")
    for heads in rule.section_heads:
        if heads < size and size % heads:
            raise InputError(f"{where}.heads: the {size} places of {axis} cannot share {heads} heads equally")


def _check_deal(layout: Layout, rule: DealRule, where: str) -> None:
    _check_axis(layout, rule.over, f"{where}.over")
    if rule.match.count(NUMBER) != 1:
        raise InputError(f"{where}.match: needs one {NUMBER}, where the name has the number")
    size = layout.sizes[rule.over]
    stages = size * (rule.virtual or len(rule.counts) // size or 1)
    if rule.counts and len(rule.counts) != stages:
        wanted = f"each of the {size} places of {rule.over}, in each virtual stage"
        raise InputError(f"{where}.counts: has {len(rule.counts)} entries, but needs one for {wanted}")


def _check_axis(layout: Layout, axis: str, where: str) -> None:
    if axis not in layout.sizes:
        raise InputError(f"{where}: the mesh has no axis {axis!r}{suggestion(axis, layout.sizes)}")
