"""Why two sides differ. A hint is given only if it accounts for every byte."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardcheck.checkpoints.commands.diff.operands import Operand
from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.tensors.outputs import Output, cast, permuted
from shardcheck.contract.dtypes import FLOATS

_SAMPLE_ELEMENTS = 64
_MAX_PERMUTED_RANK = 5
# Guesses at a tensor that was both renamed and changed cost a pass each, so only so many are tried.
_MAX_GUESSES = 2000


def find_hints(
    a: Operand,
    b: Operand,
    missing: Sequence[str],
    extra: Sequence[str],
    different: Sequence[str],
    workers: Workers,
) -> list[dict[str, Any]]:
    """The `hints` of schemas/diff.schema.json: at most one for each tensor of B."""
    hints = {hint["b"]: hint for hint in _same_bytes(a, b, [*missing, *different], [*extra, *different])}
    for name in different:
        if name not in hints and (hint := _changed(a, b, name, name, workers)):
            hints[name] = hint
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
    return [hints[name] for name in sorted(hints)]


def _same_bytes(a: Operand, b: Operand, olds: Sequence[str], news: Sequence[str]) -> Iterator[dict[str, Any]]:
    def identity(tensor: Mapping[str, Any]) -> tuple[object, ...]:
        return tensor["sha256"], tensor["dtype"], *tensor["shape"]

    # Equal tensors, such as fresh norms, pair off in order.
    waiting = defaultdict(list)
    for name in reversed(olds):
        waiting[identity(a.tensors[name])].append(name)
    for new in news:
        mine, theirs = a.tensors.get(new), b.tensors[new]
        if mine and mine["sha256"] == theirs["sha256"]:
            yield {
                "kinds": ["reshape" if mine["dtype"] == theirs["dtype"] else "reinterpret"],
                "a": new,
                "b": new,
            }
        elif equal := waiting[identity(theirs)]:
            yield {"kinds": ["rename"], "a": equal.pop() if len(equal) > 1 else equal[0], "b": new}


def _changed(a: Operand, b: Operand, old: str, new: str, workers: Workers) -> dict[str, Any] | None:
    """Tries A into B, and B into A: a digest cannot be transformed, and a lossy cast works only one way."""
    for mine, name, other, other_name in ((a, old, b, new), (b, new, a, old)):
        if name not in mine.wholes:
            continue
        wanted, sample = other.tensors[other_name], other.wholes.get(other_name)
        for order, guess in _guesses(mine.wholes[name], wanted):
            if (sample is None or _ends(guess) == _ends(sample)) and _hashes_to(guess, wanted, workers):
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
    if recast and not (_is_real(dtype) and _is_real(wanted["dtype"])):
        return
    plain = tuple(range(len(shape)))
    orders = itertools.permutations(plain) if len(shape) <= _MAX_PERMUTED_RANK else (plain, plain[::-1])
    for order in orders:
        if [shape[axis] for axis in order] == wanted["shape"] and (recast or order != plain):
            guess = permuted(whole, order)
            yield order, cast(guess, wanted["dtype"]) if recast else guess


def _is_real(dtype: str) -> bool:
    return dtype in FLOATS or dtype.startswith(("int", "uint", "bool"))


def _ends(output: Output) -> bytes:
    """A cheap look, which spares nearly all wrong guesses their pass."""
    total = math.prod(output.info.shape)
    count = min(total, _SAMPLE_ELEMENTS)
    return b"".join(read_range(output, start, start + count).tobytes() for start in (0, total - count))


def _hashes_to(guess: Output, wanted: Mapping[str, Any], workers: Workers) -> bool:
    return workers.sha256("Looking for a cause", [guess]) == [wanted["sha256"]]
