"""The engine tries every rule on the tensors that two sides disagree about, the most particular first."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from shardcheck.compare import matching
from shardcheck.compare.causes import Finding, Hint
from shardcheck.compare.matching import Side
from shardcheck.compare.naming import common_prefix
from shardcheck.compare.numbers import narrower
from shardcheck.compare.pair import Pair
from shardcheck.compare.rules import constants, layouts, lengths, precision, slices
from shardcheck.compare.tensor import Tensor
from shardcheck.compare.wording import finding_of

T = TypeVar("T")
P = TypeVar("P", bound=Pair)
Rule: TypeAlias = Callable[[P], Finding | None]

# Guesses at a tensor that was both renamed and changed cost a pass each, so only so many are tried.
_MAX_GUESSES = 2000
_OF_VALUES = (
    precision.special_values,
    constants.filled,
    precision.narrowed_on_the_way,
    constants.scaled_or_shifted,
)
# These are tried in one dtype.
_OF_PLACES = (slices.rearranged, lengths.replicated, lengths.padded)


class Labour:
    """How the work is done. This will do for arrays, and `diff` has threads and a progress bar."""

    def add_hashes(self, tensors: Sequence[Tensor]) -> None:
        """Gives each its `sha256`, which an array has already."""

    def for_each(self, tasks: Iterable[T], work: Callable[[T], object]) -> None:
        for task in tasks:
            work(task)

    def done_with(self, tensor: Tensor) -> None:
        pass


def explain(
    a: Side,
    b: Side,
    missing: Sequence[str],
    extra: Sequence[str],
    different: Mapping[str, P],
    first: Sequence[Rule[P]] = (),
    last: Sequence[Rule[P]] = (),
    labour: Labour | None = None,
) -> dict[str, Finding]:
    """At most one finding for each tensor of B that is extra or different.

    A caller that knows more than the tensors adds rules: `first` go before the engine's own, and `last` are
    for tensors to which those gave no cause.
    """
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        findings = _by_rules(first, different)
        rest = {name: pair for name, pair in different.items() if name not in findings}
        hints = _hints(a, b, missing, extra, rest, labour or Labour())
        findings |= {name: finding_of(hint, a[hint["a"]].info, b[name].info) for name, hint in hints.items()}
        unclear = {
            name: pair for name, pair in rest.items() if not (name in findings and findings[name].cause)
        }
        return findings | _by_rules(last, unclear)


def found_by(rule: Callable[[Pair], Hint | None], pair: Pair) -> Finding | None:
    """For a caller's rule that puts one of the engine's to other values, such as a part of a tensor."""
    return finding_of(hint, pair.a.info, pair.b.info)._replace(hint=None) if (hint := rule(pair)) else None


def _by_rules(rules: Sequence[Rule[P]], pairs: Mapping[str, P]) -> dict[str, Finding]:
    found = {name: next(filter(None, (rule(pair) for rule in rules)), None) for name, pair in pairs.items()}
    return {name: finding for name, finding in found.items() if finding}


def _hints(
    a: Side, b: Side, missing: Sequence[str], extra: Sequence[str], pairs: Mapping[str, Pair], labour: Labour
) -> dict[str, Hint]:
    olds, news, hints = [*missing, *pairs], [*extra, *pairs], dict[str, Hint]()
    if not news:
        return {}
    prefix = common_prefix(missing, extra)
    partners = prefix.partners if prefix else {}

    def take(found: Iterable[Hint]) -> None:
        hints.update({hint["b"]: hint for hint in found if hint["b"] not in hints})

    def left(names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in hints]

    def by_values(name: str) -> None:
        with np.errstate(all="ignore"):
            if hint := _of_values(pairs[name]):
                hints[name] = hint | {"a": name, "b": name}
        labour.done_with(b[name])

    tensors = [*map(a.__getitem__, olds), *map(b.__getitem__, news)]
    labour.for_each([tensor for tensor in tensors if tensor.has_values], lambda tensor: tensor.sample)
    take(matching.same_bytes(a, b, olds, news, partners, labour.add_hashes))
    # One at a time, since each of these passes has threads of its own.
    for name in left(pairs):
        if hint := layouts.transposed_or_cast(a[name], b[name], labour.add_hashes):
            hints[name] = hint | {"a": name, "b": name}
            labour.done_with(b[name])
    labour.for_each([name for name in left(pairs) if a[name].has_values and b[name].has_values], by_values)
    explained = {hint["a"] for hint in hints.values()}
    take(_guessed(a, b, [old for old in missing if old not in explained], left(extra), partners))
    take(matching.copies(a, b, left(news), labour.add_hashes))
    take(_moved_and_cast(a, b, olds, left(pairs), labour))
    return hints


def _of_values(pair: Pair) -> Hint | None:
    hint = next(filter(None, (rule(pair) for rule in _OF_VALUES)), None)
    if not hint and (alike := pair.in_one_dtype):
        hint = layouts.transposed_in_memory(alike.a, alike.b)
        hint = hint or next(filter(None, (rule(alike) for rule in _OF_PLACES)), None)
    if hint and pair.a.dtype != pair.b.dtype and hint["kinds"][0] not in ("zeros", "fill", "truncate"):
        hint["kinds"].append("cast")
    return hint


def _guessed(
    a: Side, b: Side, missing: Sequence[str], extra: Sequence[str], partners: Mapping[str, str]
) -> Iterator[Hint]:
    """Tensors that were renamed, and also transposed or cast."""
    by_size, olds, news = defaultdict(list), {*missing}, {*extra}
    for old in missing:
        by_size[a[old].size].append(old)
    likely = ((partners[new], new) for new in extra if new in partners)
    others = ((old, new) for new in extra for old in by_size[b[new].size] if new in news and old in olds)
    for old, new in itertools.chain(likely, itertools.islice(others, _MAX_GUESSES)):
        if a[old].has_values and b[new].has_values and (hint := layouts.transposed_or_cast(a[old], b[new])):
            olds.discard(old)
            news.discard(new)
            yield hint | {"kinds": ["rename", *hint["kinds"]], "a": old, "b": new}


def _moved_and_cast(
    a: Side, b: Side, olds: Sequence[str], news: Sequence[str], labour: Labour
) -> Iterator[Hint]:
    """A cast of the whole model must not hide that tensors also changed places."""
    news = [new for new in news if a[new].dtype != b[new].dtype and a[new].has_values and b[new].has_values]
    for dtypes in {(a[new].dtype, b[new].dtype) for new in news}:
        if not (dtype := narrower(*dtypes)):
            continue
        x, y = (
            {n: t.cast(dtype) if t.dtype == own != dtype else t for n, t in side.items()}
            for side, own in zip((a, b), dtypes, strict=True)
        )
        some = [new for new in news if (a[new].dtype, b[new].dtype) == dtypes]
        moved = matching.same_bytes(x, y, olds, some, {}, labour.add_hashes)
        for hint in itertools.chain(moved, matching.copies(x, y, some, labour.add_hashes)):
            yield hint | {"kinds": hint["kinds"] + ["cast"] * (a[hint["a"]].dtype != b[hint["b"]].dtype)}
