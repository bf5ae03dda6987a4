"""Values for which no step of a merge rounds, so that every right implementation gives the same bits."""

import hashlib
import math

import numpy as np

from shardcheck.authoring.tensors import MAX_ELEMENTS
from shardcheck.contract.errors import InputError
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import NUMPY, Array, finfo

_QUARTERS: Array = np.array([-4, -3, -2, -1, 1, 2, 3, 4]) / 4


def quarters(seed: str, shape: Shape) -> Array:
    """Non-zero multiples of 1/4 from -1 to 1. A hash, unlike a library's generator, never changes."""
    check_size(seed, shape)
    noise = np.frombuffer(hashlib.shake_256(seed.encode()).digest(math.prod(shape)), np.uint8)
    return np.take(_QUARTERS, noise % 8).reshape(shape)


def check_size(name: str, shape: Shape) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"{name!r} would have more than {MAX_ELEMENTS} elements; use smaller sizes")


def round_norm_rows(seed: str, shape: Shape) -> Array:
    """Rows whose norms are powers of two, and differ from their neighbours'."""
    rows, columns = shape
    pattern = [1, 1, 1, 2, 3] if columns > 4 else [1] * 4 if columns == 4 else [1]
    row = np.pad(pattern, (0, columns - len(pattern)))
    sizes = np.array([np.roll(row, index) * 2.0 ** (index % 3) for index in range(rows)])
    signed: Array = sizes * np.sign(quarters(seed, shape)) + 0.0
    return signed


def delta(name: str, a: Array, b: Array, scale: float) -> Array:
    """scale x B x A in float64, if it is exact in the adapter's dtype whatever the order of the sums."""
    dtype = a.dtype.name
    a, b = a.astype(np.float64), b.astype(np.float64)
    if not all(np.isin(matrix, [0, *_QUARTERS]).all() for matrix in (a, b)):
        raise InputError(f"{name}: not exact: entries of A and B must be multiples of 1/4 from -1 to 1")
    if scale and not is_power_of_two(scale):
        raise InputError(f"{name}: not exact: its scale is {scale:g}, which is not a power of two")
    if 16 * len(a) > 2 ** (finfo(NUMPY[dtype]).nmant + 1):
        raise InputError(f"{name}: not exact: a sum of {len(a)} products may round in {dtype}")
    product: Array = scale * np.einsum("or,ri->oi", b, a) + 0.0
    narrowed(product, dtype, f"{name}: the delta")
    return product


def is_power_of_two(number: float) -> bool:
    return abs(math.frexp(number)[0]) == 0.5


def narrowed(wide: Array, dtype: str, what: str) -> Array:
    with np.errstate(over="ignore"):
        narrow = wide.astype(NUMPY[dtype])
    if not (np.isfinite(wide).all() and np.array_equal(narrow.astype(np.float64), wide)):
        raise InputError(f"{what} is not exact in {dtype}; choose other values or a wider dtype")
    return narrow
