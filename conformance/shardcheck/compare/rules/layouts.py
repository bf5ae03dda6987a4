"""These rules find a tensor whose axes were put in another order, or that was cast, or both."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from shardcheck.compare.causes import Hint
from shardcheck.compare.numbers import is_real, same_bits
from shardcheck.compare.tensor import Tensor
from shardcheck.tensors.boxes import Shape

_MAX_PERMUTED_RANK = 5


def transposed_or_cast(
    a: Tensor, b: Tensor, add_hashes: Callable[[Sequence[Tensor]], None] = lambda _: None
) -> Hint | None:
    """Tries A into B, and B into A: a digest cannot be transformed, and a lossy cast works only one way."""
    is_cast = a.dtype != b.dtype
    if is_cast and not (is_real(a.dtype) and is_real(b.dtype)):
        return None
    for mine, other in ((a, b), (b, a)):
        for order in _orders(mine.shape) if mine.has_values else ():
            is_turned = list(order) != sorted(order)
            if tuple(mine.shape[axis] for axis in order) != other.shape or not (is_cast or is_turned):
                continue
            guess = mine.permuted(order).cast(other.dtype) if is_cast else mine.permuted(order)
            if not other.has_values:
                add_hashes([guess])
            if _is(guess, other):
                axes = list(order) if mine is a else sorted(order, key=order.__getitem__)
                kinds = ["transpose"] * is_turned + ["cast"] * is_cast
                return {"kinds": kinds} | ({"permutation": axes} if is_turned else {})
    return None


def transposed_in_memory(a: Tensor, b: Tensor) -> Hint | None:
    """One side is the other transposed, and then forced back into its shape."""
    # Every order of the axes leaves the two ends where they are.
    if a.info != b.info or not a.size or (a.sample[[0, -1]] != b.sample[[0, -1]]).any():
        return None
    for mine, other in ((a, b), (b, a)):
        if any(_is(mine.permuted(order), other) for order in itertools.islice(_orders(a.shape), 1, None)):
            return {"kinds": ["transpose_bytes"]}
    return None


def _orders(shape: Shape) -> Iterator[tuple[int, ...]]:
    """The plain one comes first."""
    plain = tuple(range(len(shape)))
    return itertools.permutations(plain) if len(shape) <= _MAX_PERMUTED_RANK else iter((plain, plain[::-1]))


def _is(guess: Tensor, other: Tensor) -> bool:
    if not other.has_values:
        return guess.sha256 == other.sha256
    # A cheap look spares nearly all wrong guesses their pass.
    start = other.sample[:8]
    return (
        same_bits(guess.read(0, start.size), start)
        and same_bits(guess.sample, other.sample)
        and guess.has_bits_of(other)
    )
