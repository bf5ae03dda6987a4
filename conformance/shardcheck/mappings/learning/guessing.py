"""Guessing the function that turned some values into others, whatever their order."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardcheck.tensors import functions
from shardcheck.tensors.dtypes import Array

# Fewer values could fit a constant by chance.
_LEAST_FOR_ANY_CONSTANT = 4


class Function(NamedTuple):
    name: str
    constant: float = 0
    # Whether narrow values are made float32 first, and so are not rounded afterwards.
    widens: bool = True

    def forwards(self, values: Array, dtype: np.dtype[Any]) -> Array:
        operand = values.astype(np.float32) if self.widens else values
        return functions.applied(operand, self.name, self.constant).astype(dtype)

    def gives(self, source: Array, target: Array) -> bool:
        """Of flat arrays, element by element."""
        made = self.forwards(source, target.dtype).astype(np.float64)
        return bool(np.allclose(made, target.astype(np.float64), self.slack(target.dtype), 0))

    def slack(self, dtype: np.dtype[Any]) -> float:
        return functions.slack(dtype.name) if self.name in functions.INEXACT else 0


UNCHANGED = Function("multiply", 1)


def guess(source: Array, target: Array) -> Function | None:
    """Adding 1 rounds, so each guess is tried forwards. The two are flat, and of one size."""
    ascending = source[np.argsort(source.astype(np.float64))]
    wanted = target[np.argsort(target.astype(np.float64))]
    step = max(1, source.size // 8)
    with np.errstate(all="ignore"):
        for function, falls in _guesses(ascending.astype(np.float64), wanted.astype(np.float64)):
            ordered = ascending[::-1] if falls else ascending
            for each in (function, function._replace(widens=False))[: 1 + (source.itemsize < 4)]:
                if each.gives(ordered[::step], wanted[::step]) and each.gives(ordered, wanted):
                    return each
    return None


def _guesses(x: Array, y: Array) -> Iterator[tuple[Function, bool]]:
    """Each with whether it reverses the order."""
    yield UNCHANGED, False
    yield from ((Function(name), name.startswith("-")) for name in functions.INEXACT)
    offset = float(np.mean(y - x))
    if _is_near(x + offset, y):
        yield from ((Function("add", each), False) for each in _plain_numbers(offset, x.size))
    for falls, ordered in ((False, x), (True, x[::-1])):
        factor = float(ordered @ y / (x @ x))
        if (factor < 0) == falls and factor and _is_near(ordered * factor, y):
            for name, constant in (("multiply", factor), ("divide", 1 / factor)):
                yield from ((Function(name, each), falls) for each in _plain_numbers(constant, x.size))


def _is_near(a: Array, b: Array) -> bool:
    return bool(np.abs(a - b).max() <= 2**-6 * np.abs(b).max())


def _plain_numbers(near: float, count: int) -> list[float]:
    """Those that a person would have written, the plainest first."""
    if not 1e-9 < abs(near) < 1e9:
        return []
    size = max(abs(near), 1 / abs(near))
    wholes = [each if abs(near) > 1 else 1 / each for each in (round(size), math.sqrt(round(size**2)))]
    rounded = [float(f"{near:.{digits}g}") for digits in range(1, 9)]
    plain = [*rounded[:2], *(math.copysign(each, near) for each in wholes)]
    return [*dict.fromkeys(plain + rounded[2:] * (count >= _LEAST_FOR_ANY_CONSTANT))]
