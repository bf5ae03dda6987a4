"""Stored bits are compared, read as numbers and rounded here, as far as can be without ml_dtypes."""

import numpy as np

from shardcheck.tensors.dtypes import FLOAT4_PAIR, FLOATS, NUMPY, Array, itemsize

# Those whose every value is a float32.
FIT_FLOAT32 = frozenset({*FLOATS, "int8", "uint8", "int16", "uint16"} - {"float64"})


def is_real(dtype: str) -> bool:
    return dtype in FLOATS or dtype.startswith(("int", "uint", "bool"))


def numbers(bits: Array, dtype: str) -> Array:
    """bfloat16 is the top half of a float32, which spares the import of ml_dtypes."""
    if dtype == "bfloat16":
        return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
    return bits if dtype == FLOAT4_PAIR else bits.view(NUMPY[dtype])


def is_zero(bits: Array, dtype: str) -> Array:
    """Of either sign, as multiplying by a mask leaves them."""
    if dtype in ("bfloat16", "float16"):
        return np.asarray(bits & 0x7FFF == 0)
    return np.asarray(numbers(bits, dtype) == 0)


def unpaired(pairs: Array) -> Array:
    import ml_dtypes

    return np.asarray(np.stack([pairs & 15, pairs >> 4], -1).ravel().view(ml_dtypes.float4_e2m1fn))


def widened(values: Array) -> Array:
    if values.dtype.kind == "c":
        return values.astype(np.complex128)
    # float64 would make large neighbouring integers equal.
    return values.astype(np.longdouble if values.dtype.kind in "iu" and values.itemsize == 8 else np.float64)


def shown(element: Array) -> str:
    return str(element[0] if element.dtype.isbuiltin == 1 else element.astype(np.float32)[0])


def as_float32(bits: Array, dtype: str, room: Array) -> Array:
    """The values of a dtype of FIT_FLOAT32, in `room` unless they are float32 already. It needs one to spare.

    NumPy's own conversions of 16-bit floats take several times as long as reading them.
    """
    if dtype == "float32":
        return bits.view(np.float32)
    values = room[: bits.size]
    words = values.view(np.uint32)
    if dtype == "bfloat16":
        # Words written two bytes late put each value in a top half, and zeros in the next bottom half.
        words[:1] = 0
        np.copyto(room.view(np.uint16)[1 : 2 * bits.size + 1].view(np.uint32), bits)
    elif dtype == "float16" and bits.view(np.int16).max() < 0x7C00 and bits.max() < 0xFC00:
        # All are finite. Put the sign, exponent and fraction in their places, then mend the exponent's bias.
        np.copyto(values.view(np.int32), bits.view(np.int16))
        words <<= 13
        words &= 0x8FFFE000
        values *= 2.0**112
    else:
        np.copyto(values, bits.view(NUMPY[dtype]), "unsafe")
    return values


def same_bits(a: Array, b: Array) -> bool:
    """Of two flat arrays of one dtype. Long words make it quicker."""
    if a.nbytes % 8 == 0 and b.nbytes % 8 == 0:
        a, b = a.view(np.uint64), b.view(np.uint64)
    return np.array_equal(a, b)


def bits(tensor: Array) -> Array:
    """For comparing, so that a NaN equals itself and 0.0 differs from -0.0."""
    return tensor.view(f"uint{8 * tensor.itemsize}")


def same(a: Array, b: Array) -> bool:
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def is_constant(values: Array) -> bool:
    return bool((values == values[:1]).all())


def narrower(first: str, second: str) -> str | None:
    """Of two floats. Of two as wide, the second."""
    return min(second, first, key=itemsize) if first in FLOATS and second in FLOATS else None


def rounded(values: Array, dtype: str, towards_zero: bool = False) -> Array:
    """To bfloat16, as float32, or to one of NumPy's own dtypes."""
    if dtype == "bfloat16":
        wide = values.astype(np.float32)
        words = bits(wide) if towards_zero else bits(wide) + 0x7FFF + (bits(wide) >> 16 & 1)
        return np.where(np.isnan(wide), wide, np.bitwise_and(words, 0xFFFF0000).view(np.float32))
    nearest = values.astype(dtype)
    if not towards_zero:
        return nearest
    return np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, 0), nearest)
