"""A mapping and a config, as views of what the converter is to write. No weight is read."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.grouping import grouped
from shardcheck.mappings import steps
from shardcheck.mappings.expressions import Keys, Scope
from shardcheck.mappings.files import (
    DERIVED,
    EVERYTHING_UNDER,
    NOTHING,
    OF_RANKS,
    OF_VALUES,
    MappingFile,
    Rule,
    Unlearnt,
)
from shardcheck.mappings.names import PLACEHOLDERS, STAR, NameIndex, filled, variables_in
from shardcheck.mappings.ranks import Deal
from shardcheck.models.configs import Config
from shardcheck.statements.keys import nearest
from shardcheck.statements.operands import Clash, check_piece_count
from shardcheck.statements.syntax import TRANSPOSE
from shardcheck.tensors import views
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import FLOATS
from shardcheck.tensors.views import View

# Deeper views would overflow the stack of whatever walks them.
_MAX_DEPTH = 32


@dataclass
class Mapped:
    views: dict[str, View] = field(default_factory=dict)
    # The model's tensors that it drops.
    left_out: list[str] = field(default_factory=list)
    # Patterns of the names that it adds. Nothing says what their shapes are.
    zeros: list[str] = field(default_factory=list)
    derived: list[str] = field(default_factory=list)

    def against(self, found: Mapping[str, TensorInfo]) -> tuple[dict[str, View], list[str], list[str]]:
        """The views, with zeros; the names in `found` that are derived; and patterns that match none."""
        index = NameIndex(name for name in found if name not in self.views)
        added = {each: [name for name, _ in index.matches(each)] for each in (*self.zeros, *self.derived)}
        zeros = {name: views.Zeros(*found[name]) for pattern in self.zeros for name in added[pattern]}
        derived = [name for pattern in self.derived for name in added[pattern]]
        return self.views | zeros, derived, [pattern for pattern, names in added.items() if not names]


def apply(mapping: MappingFile, config: Config | None, sources: Mapping[str, View]) -> Mapped:
    """Raises a `Refusal` that names the line, the keys and the sizes."""
    keys = Keys(config)
    scope = Scope(keys)
    for where, condition in mapping.requirements:
        with _blaming(where, scope):
            holds = scope.value(condition)
        if not holds:
            needs = f"holds only where {ast.unparse(condition)}, and in this config {scope.stated(condition)}"
            raise Unlearnt(f"{where}: the mapping {needs}; learn it for this model with --impl-model")
    run = _Run(mapping, keys, sources)
    for rule in mapping.rules:
        run.follow(rule)
    return run.finish()


@contextmanager
def _blaming(where: str, scope: Scope, *sizes: ast.expr) -> Iterator[None]:
    try:
        yield
    except (Refusal, Clash) as error:
        stated = scope.stated(*sizes)
        raise Refusal(f"{where}: {error}" + f" ({stated})" * bool(stated), "invalid_statement") from error


@dataclass(frozen=True)
class _Made:
    view: View
    rule: Rule | None = None
    deal: Deal = Deal()  # noqa: RUF009
    depth: int = 0
    pieces: int = 1


class _Run:
    def __init__(self, mapping: MappingFile, keys: Keys, sources: Mapping[str, View]) -> None:
        self._mapping, self._keys, self._sources, self._index = mapping, keys, sources, NameIndex(sources)
        self._bound: dict[str, _Made] = {}
        self._unread: dict[str, _Made] = {}
        # What only some ranks get. Others may have another tensor of that name, so no line can read it.
        self._placed: list[tuple[str, _Made]] = []
        self._read: set[str] = set()
        self._mapped = Mapped()

    def follow(self, rule: Rule) -> None:
        with _blaming(rule.where, Scope(self._keys), *(tree for _, tree in rule.attributes)):
            if rule.left == (NOTHING,):
                if self._holds(rule, {}):
                    (self._mapped.derived if rule.macro == DERIVED else self._mapped.zeros).extend(rule.right)
                return
            first = rule.left[0].removesuffix(TRANSPOSE)
            if rule.right == (NOTHING,) and first.endswith(EVERYTHING_UNDER) and "_ID" not in first:
                start = filled(first.removesuffix(EVERYTHING_UNDER), {}, self._scope({}))
                self._drop(
                    [name for name in self._sources if name.startswith(start) and self._holds(rule, {})]
                )
                return
            matches = sorted(
                (each for _, each in self._index.matches(first)), key=lambda n: sorted(n.items())
            )
            if not matches and self._holds(rule, dict.fromkeys(PLACEHOLDERS, 0), present=False):
                raise self._unknown(first)
            counter = next(iter(variables_in(first) - variables_in(rule.right[0])), None)
            for some in grouped(matches, lambda each: frozenset(p for p in each.items() if p[0] != counter)):
                if chosen := [numbers for numbers in some if self._holds(rule, numbers)]:
                    self._make(rule, chosen, counter)

    def finish(self) -> Mapped:
        mapping = self._mapping
        others = {name: _Made(view) for name, view in self._sources.items() if name not in self._read}
        if others and mapping.refuses_others:
            count = f" and {len(others) - 1} more" * (len(others) > 1)
            cause = f"no line says what becomes of {next(iter(others))}{count}"
            raise Unlearnt(f"{mapping.refuses_others}: {cause}; learn it for this model with --impl-model")
        scope = Scope(self._keys)
        with _blaming(f"{mapping.origin}: dtype", scope):
            dtype = mapping.dtype and scope.value(mapping.dtype)
        for name, made in (*others.items(), *self._unread.items(), *self._placed):
            sizes = (tree for key, tree in (made.rule.attributes if made.rule else ()) if key in OF_RANKS)
            with _blaming(made.rule.where if made.rule else mapping.origin, scope, *sizes):
                if made.rule and name in others:
                    raise Refusal(f"makes {name!r}, and the model's tensor of that name is kept as well")
                view = made.view
                if (
                    dtype
                    and view.dtype in FLOATS
                    and not (made.rule and "dtype" in dict(made.rule.attributes))
                ):
                    view = steps.changed(view, "dtype", dtype)
                for held, share in made.deal.dealt(name, view, mapping.ranks).items():
                    if held in self._mapped.views:
                        raise Refusal(f"makes {held!r} a second time")
                    self._mapped.views[held] = share
        return self._mapped

    def _drop(self, names: list[str]) -> None:
        """Later lines no longer match them."""
        self._mapped.left_out += [name for name in names if name in self._sources]
        self._read.update(names)
        for name in names:
            self._index.remove(name)

    def _scope(self, numbers: Mapping[str, int], present: bool = True) -> Scope:
        def has(name: str) -> bool:
            return filled(name, numbers, Scope(self._keys, numbers)) in self._sources

        return Scope(self._keys, {**numbers, "has": has, "present": present})

    def _holds(self, rule: Rule, numbers: Mapping[str, int], present: bool = True) -> bool:
        return rule.condition is None or bool(self._scope(numbers, present).value(rule.condition))

    def _unknown(self, name: str) -> Refusal:
        example = filled(
            name, dict.fromkeys((*PLACEHOLDERS, STAR), 0), self._scope(dict.fromkeys(PLACEHOLDERS, 0))
        )
        hint = nearest(example, [*self._sources, *self._bound])
        return Refusal(f"{name!r} is neither a tensor of the model nor made earlier{hint}")

    def _make(self, rule: Rule, parts: list[dict[str, int]], counter: str | None) -> None:
        """`parts` differ only in the `counter`."""
        numbers, scope = parts[0], self._scope(parts[0])
        operands = dict(read := [self._take(name, each) for name in rule.left for each in parts])
        if rule.right == (NOTHING,):
            self._drop([*operands])
            return
        sizes = {key: _sizes(scope, tree) for key, tree in rule.attributes if key not in _NO_SIZES}
        shard, shares, start = sizes.pop("shard", None), sizes.pop("shares", None), sizes.pop("first", 0)
        if counter and (found := [each[counter] for each in parts]) != [*range(start, start + len(parts))]:
            raise Refusal(f"the parts of {rule.left[0]!r} are numbered {found!r:.60}, not from {start} up")
        given = {name: made.view for name, made in operands.items()}
        outputs = [numbers]
        for own in variables_in(rule.right[0]) - variables_in(rule.left[0]):
            outputs = [numbers | {own: start + n} for n in range(_count(read[0][1].view, sizes, own))]
        names = [filled(name, each, self._scope(each)) for name in rule.right for each in outputs]
        results = steps.moved(given, [name for name, _ in read], len(names), rule.macro, sizes)
        depth, pieces = 1 + max(made.depth for _, made in read), sum(made.pieces for _, made in read)
        check_piece_count(pieces)
        if depth > _MAX_DEPTH:
            raise Refusal(f"more than {_MAX_DEPTH} statements in a row work on one tensor")
        for name, view, each in zip(names, results, outputs * len(rule.right), strict=True):
            for key, tree in rule.attributes:
                if key in (*OF_VALUES, _CAST[1]):
                    view = steps.changed(view, key.removeprefix("dst_"), scope.value(tree))
            made = _Made(view, rule, Deal(shard, shares, self._holders(rule, each)), depth, pieces)
            if made.deal.holders is not None:
                self._placed.append((name, made))
            elif earlier := self._unread.get(name):
                raise Refusal(f"makes {name!r}, as {earlier.rule and earlier.rule.where} does")
            else:
                self._bound[name] = self._unread[name] = made
                self._index.add([name])

    def _holders(self, rule: Rule, numbers: Mapping[str, int]) -> tuple[int, ...] | None:
        if (condition := dict(rule.attributes).get("on")) is None:
            return None
        ranks = range(self._mapping.ranks)
        chosen = [self._scope({**numbers, "RANK": rank}).value(condition) for rank in ranks]
        if not all(isinstance(each, bool) for each in chosen):
            raise Refusal(f"on is {ast.unparse(condition):.80}, which is no condition such as RANK == 0")
        return tuple(compress(ranks, chosen))

    def _take(self, written: str, numbers: Mapping[str, int]) -> tuple[str, _Made]:
        """A name of the model always stands for the model's tensor, so the order of renames is free."""
        name = filled(written.removesuffix(TRANSPOSE), numbers, self._scope(numbers))
        if name in self._sources:
            self._read.add(name)
            made = _Made(self._sources[name])
        elif name in self._bound:
            self._unread.pop(name, None)
            made = self._bound[name]
        else:
            raise self._unknown(name)
        if not written.endswith(TRANSPOSE):
            return name, made
        view = views.permute(made.view, range(len(made.view.shape))[::-1])
        return name + TRANSPOSE, _Made(view, depth=made.depth, pieces=made.pieces)


# The spelling of a cast that plain statements can reverse.
_CAST = ("src_dtype", "dst_dtype")
_NO_SIZES = (*OF_VALUES, *_CAST, "on")


def _sizes(scope: Scope, tree: ast.expr) -> Any:
    return [*map(scope.size, tree.elts)] if isinstance(tree, ast.List) else scope.size(tree)


def _count(whole: View, sizes: Mapping[str, Any], variable: str) -> int:
    """Of the parts that a variable on the right stands for."""
    axis = sizes.get("unstack", -1)
    count = sizes.get("count", whole.shape[axis] if axis in range(len(whole.shape)) else None)
    if not (isinstance(count, int) and 0 < count <= max(whole.shape, default=0)):
        raise Refusal(
            f"only the right has {variable}, so it needs an unstack or a count that fits {list(whole.shape)}"
        )
    return count
