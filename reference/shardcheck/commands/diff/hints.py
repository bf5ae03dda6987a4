"""Why two sides differ. A sample may propose a hint, but it is given only if it is true of every element."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from shardcheck.checkpoints.engine.pairing import side_by_side
from shardcheck.checkpoints.engine.streaming import in_parallel, read_range
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.outputs import Output, cast, permuted
from shardcheck.commands.diff.causes.catalogue import find_cause
from shardcheck.commands.diff.distances import Tally
from shardcheck.commands.diff.numbers import is_real, same_bits
from shardcheck.commands.diff.operands import Operand
from shardcheck.commands.diff.sampling import SAMPLE_ELEMENTS, Sampled, is_constant, sample_of
from shardcheck.tensors.dtypes import Array, itemsize

Hint: TypeAlias = dict[str, Any]

_MAX_PERMUTED_RANK = 5
# Guesses at a tensor that was both renamed and changed cost a pass each, so only so many are tried.
_MAX_GUESSES = 2000
# Fewer elements may be equal by chance.
_LEAST_COPIED = 4


class _Side:
    def __init__(self, operand: Operand) -> None:
        self.operand, self.tensors, self.wholes = operand, operand.tensors, operand.wholes
        # A saved digest has none.
        self.samples: dict[str, Array] = {}

    def take_samples(self, names: Iterable[str]) -> None:
        def take(name: str) -> None:
            self.samples[name] = sample_of(self.wholes[name])

        _for_each([name for name in names if name in self.wholes and name not in self.samples], take)

    def sampled(self, name: str) -> Sampled:
        return Sampled(self.wholes[name], self.samples[name])

    def kind(self, name: str) -> tuple[object, ...]:
        return self.tensors[name]["dtype"], *self.tensors[name]["shape"]

    def nbytes(self, name: str) -> int:
        return int(math.prod(self.tensors[name]["shape"])) * itemsize(self.tensors[name]["dtype"])

    def ends(self, name: str) -> tuple[object, ...]:
        """The same for tensors with the same bytes, whatever their dtypes and shapes."""
        data = self.samples[name].tobytes()
        return self.nbytes(name), data[:SAMPLE_ELEMENTS], data[-SAMPLE_ELEMENTS:]


def find_hints(
    first: Operand,
    second: Operand,
    missing: Sequence[str],
    extra: Sequence[str],
    different: Mapping[str, Tally | None],
    workers: Workers,
) -> list[Hint]:
    """The `hints` of schemas/diff.schema.json: at most one for each tensor of B."""
    olds, news = [*missing, *different], [*extra, *different]
    if not news:
        return []
    a, b = _Side(first), _Side(second)
    _hash_lookalikes(a, b, olds, news, workers)
    hints = {hint["b"]: hint for hint in _same_bytes(a, b, olds, news)}
    advance = workers.progress("Looking for a cause", sum(b.nbytes(name) for name in different))
    for name in different:
        if name not in hints and (hint := _changed(a, b, name, name, workers)):
            hints[name] = hint
            advance(b.nbytes(name))

    def explain(name: str) -> None:
        if cause := find_cause(a.sampled(name), b.sampled(name), different[name]):
            hints[name] = {"kinds": cause["kinds"], "a": name, "b": name} | cause
        advance(b.nbytes(name))

    _for_each([name for name in different if name not in hints and a.wholes and b.wholes], explain)
    explained = {hint["a"] for hint in hints.values()}
    by_size = defaultdict(list)
    for name in missing:
        if name not in explained:
            by_size[math.prod(a.tensors[name]["shape"])].append(name)
    guesses = (
        (old, new)
        for new in extra
        for old in by_size[math.prod(b.tensors[new]["shape"])]
        if new not in hints and old not in explained
    )
    for old, new in itertools.islice(guesses, _MAX_GUESSES if a.wholes and b.wholes else 0):
        if hint := _changed(a, b, old, new, workers):
            hints[new] = hint
            explained.add(old)
    hints |= {hint["b"]: hint for hint in _copies(a, b, [new for new in news if new not in hints], workers)}
    return [hints[name] for name in sorted(hints)]


def _for_each(names: Sequence[str], work: Callable[[str], None]) -> None:
    in_parallel(iter(names), lambda: work, most_threads=2)


def _copies(a: _Side, b: _Side, news: Sequence[str], workers: Workers) -> Iterator[Hint]:
    """Of tensors that B also has in their own place. Constants, such as fresh norms, are equal by chance."""
    news = [new for new in news if math.prod(b.tensors[new]["shape"]) >= _LEAST_COPIED]
    news = [new for new in news if not (b.wholes and is_constant(b.samples[new]))]
    kinds = set(map(b.kind, news))
    olds = [old for old in a.tensors if a.kind(old) in kinds]
    _hash_lookalikes(a, b, olds, news, workers)
    olds = [old for old in olds if not (a.wholes and is_constant(a.samples[old]))]
    sources = {(a.tensors[old].get("sha256"), a.kind(old)): old for old in sorted(olds, reverse=True)}
    for new in (new for new in news if "sha256" in b.tensors[new]):
        if old := sources.get((b.tensors[new]["sha256"], b.kind(new))):
            yield {"kinds": ["copy"], "a": old, "b": new}


def _hash_lookalikes(a: _Side, b: _Side, olds: Sequence[str], news: Sequence[str], workers: Workers) -> None:
    """Only tensors that begin and end alike can have the same bytes. Hashes then pair them off."""
    groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for index, (side, names) in enumerate(((a, olds), (b, news))):
        side.take_samples(names)
        for name in names if side.wholes else ():
            groups[side.ends(name)][index].append(name)
    alike = [
        (ours, theirs)
        for ours, theirs in groups.values()
        if ours and theirs
        # One tensor with one dtype and shape is known to differ.
        if not (len(ours) == 1 and ours == theirs and a.kind(ours[0]) == b.kind(ours[0]))
    ]
    for index, side in enumerate((a, b)):
        side.operand.hash(workers, (name for group in alike for name in group[index]))


def _same_bytes(a: _Side, b: _Side, olds: Sequence[str], news: Sequence[str]) -> Iterator[Hint]:
    # Equal tensors, such as fresh norms, pair off in order.
    waiting = defaultdict(list)
    for name in reversed(olds):
        waiting[a.tensors[name].get("sha256"), a.kind(name)].append(name)
    for new in (new for new in news if "sha256" in b.tensors[new]):
        mine, theirs = a.tensors.get(new), b.tensors[new]
        if mine and mine.get("sha256") == theirs["sha256"]:
            yield {
                "kinds": ["reshape" if mine["dtype"] == theirs["dtype"] else "reinterpret"],
                "a": new,
                "b": new,
            }
        elif equal := waiting[theirs["sha256"], b.kind(new)]:
            yield {"kinds": ["rename"], "a": equal.pop() if len(equal) > 1 else equal[0], "b": new}


def _changed(a: _Side, b: _Side, old: str, new: str, workers: Workers) -> Hint | None:
    """Tries A into B, and B into A: a digest cannot be transformed, and a lossy cast works only one way."""
    for mine, name, other, other_name in ((a, old, b, new), (b, new, a, old)):
        if name not in mine.wholes:
            continue
        wanted = other.tensors[other_name]
        for order, guess in _guesses(mine.wholes[name], wanted):
            if _is(guess, other, other_name, workers):
                kinds = {
                    "rename": old != new,
                    "transpose": list(order) != sorted(order),
                    "cast": mine.wholes[name].info.dtype != wanted["dtype"],
                }
                hint = {"kinds": [kind for kind, holds in kinds.items() if holds], "a": old, "b": new}
                axes = list(order) if mine is a else sorted(order, key=order.__getitem__)
                return hint | ({"permutation": axes} if kinds["transpose"] else {})
    return None


def _guesses(whole: Output, wanted: Mapping[str, Any]) -> Iterator[tuple[tuple[int, ...], Output]]:
    shape, dtype = whole.info
    recast = dtype != wanted["dtype"]
    if recast and not (is_real(dtype) and is_real(wanted["dtype"])):
        return
    plain = tuple(range(len(shape)))
    orders = itertools.permutations(plain) if len(shape) <= _MAX_PERMUTED_RANK else (plain, plain[::-1])
    for order in orders:
        if [shape[axis] for axis in order] == wanted["shape"] and (recast or order != plain):
            guess = permuted(whole, order)
            yield order, cast(guess, wanted["dtype"]) if recast else guess


def _is(guess: Output, side: _Side, name: str, workers: Workers) -> bool:
    if name not in side.wholes:
        return workers.sha256("Looking for a cause", [guess]) == [side.tensors[name]["sha256"]]
    # A cheap look spares nearly all wrong guesses their pass.
    sample = side.samples[name]
    if not (
        same_bits(read_range(guess, 0, sample[:8].size), sample[:8]) and same_bits(sample_of(guess), sample)
    ):
        return False
    verdicts: set[bool] = set()
    side_by_side([(guess, side.wholes[name])], lambda: lambda _, __, x, y: verdicts.add(same_bits(x, y)))
    return False not in verdicts
