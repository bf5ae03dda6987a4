"""From the tensors that a quantised weight is stored as to its values, some rows at a time."""

import json
import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from shardcheck.compare.numbers import bits as bits_of
from shardcheck.compare.numbers import numbers
from shardcheck.contract.errors import Refusal
from shardcheck.models.ggml_blocks import ggml_values
from shardcheck.models.quantisation import Scheme
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import Array, dtype_of, itemsize

# The nibble of a word that holds each of its eight elements.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


class Matrix(NamedTuple):
    """A stored tensor whose rows run over all its axes but the last. A vector is one column."""

    dtype: str
    # Takes an axis and a range along it, which may end past the end. Gives the bits, as unsigned integers.
    part: Callable[[int, range], Array]

    @classmethod
    def of(cls, tensor: Array) -> "Matrix":
        held = bits_of(tensor.reshape(matrix_shape(tensor.shape)))
        return cls(dtype_of(tensor), lambda axis, at: held[(*[slice(None)] * axis, slice(at.start, at.stop))])

    def floats(self, axis: int = 0, at: range = range(2**62), bytes_are: str = "uint8") -> Array:
        bits, dtype = self.part(axis, at), bytes_are if self.dtype == "uint8" else self.dtype
        if dtype.startswith("float8"):
            return _table(dtype).take(bits)
        return numbers(bits, dtype).astype(np.float32, copy=False)


# None for one that is not stored, which only one that shapes no value may be.
Stored: TypeAlias = Callable[[Companion], Matrix | None]


def matrix_shape(shape: Shape) -> tuple[int, int]:
    # ModelOpt's grid of scales.
    if len(shape) == 4 and shape[1] == shape[3] == 1:
        return shape[0], shape[2]
    return (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)


def dequantised(scheme: Scheme, shape: Shape, stored: Stored) -> Array:
    """The whole weight, as float32."""
    if not scheme.turned:
        return dequantise(scheme, range(math.prod(shape[:-1])), shape[-1], stored).reshape(shape)
    *stacked, inputs, outputs = shape
    values = dequantise(scheme, range(math.prod(stacked) * outputs), inputs, stored)
    return values.reshape(*stacked, outputs, inputs).swapaxes(-1, -2)


def dequantise(scheme: Scheme, rows: range, columns: int, stored: Stored) -> Array:
    """These outputs, which start at a `row_multiple`, as float32. Raises `Refusal`."""

    def get(companion: Companion) -> Matrix:
        if (found := stored(companion)) is None:
            raise Refusal(f"{companion.name('a weight')} is missing", "missing_tensor")
        return found

    with np.errstate(all="ignore"):
        if scheme.layout == "ggml":
            return ggml_values(get(scheme.codes).part(0, rows), scheme.kind)
        if scheme.layout == "bitsandbytes":
            return _bitsandbytes(scheme, rows, columns, get)
        values, groups = _codes(scheme, rows, columns, get(scheme.codes)), groups_of(scheme, columns, stored)
        scales = _grid(scheme, rows, get(scheme.scales))
        if scheme.multiplier:
            scales = scales * get(scheme.multiplier).floats()
        scales = scales / (get(scheme.divisor).floats() if scheme.divisor else scheme.full_scale)
        if scheme.zero_points:
            _apply(np.subtract, values, _zero_points(scheme, rows, get(scheme.zero_points)), scheme, groups)
        _apply(np.multiply, values, scales, scheme, groups)
        if scheme.offsets:
            _apply(np.add, values, _grid(scheme, rows, get(scheme.offsets)), scheme, groups)
        if scheme.input_factors:
            values *= get(scheme.input_factors).floats().T
        return values


def groups_of(scheme: Scheme, columns: int, stored: Stored) -> Array | None:
    """The group of each input, if they are not in order. Raises `Refusal`."""
    if not (scheme.groups and (found := stored(scheme.groups))):
        return None
    groups = found.part(0, range(columns)).ravel().astype(np.intp)
    if groups.max() * scheme.block[1] >= columns:
        raise Refusal("an input is in a group that has no scale", "corrupt_file")
    return None if np.array_equal(groups, np.arange(columns) // scheme.block[1]) else groups


def _codes(scheme: Scheme, rows: range, columns: int, stored: Matrix) -> Array:
    if scheme.layout == "awq":
        return _across(scheme, rows, stored, axis=1).astype(np.float32)
    if scheme.layout == "pairs":
        return _meant(_across(scheme, rows, stored, axis=0) ^ 8, scheme)
    if stored.dtype == "int8" or stored.dtype.startswith("float8"):
        return stored.floats(0, rows)
    if scheme.layout == "experts":
        words = stored.part(0, range(rows.start * columns // 32, rows.stop * columns // 32))
    else:
        words = stored.part(1, rows).T if scheme.layout == "gptq" else stored.part(0, rows)
    return _meant(_unpacked(words.reshape(len(rows), -1), scheme.bits)[:, :columns], scheme)


def _meant(codes: Array, scheme: Scheme) -> Array:
    if scheme.numbers in ("int", "uint"):
        return np.asarray(
            np.subtract(codes, 2 ** (scheme.bits - 1) * (scheme.numbers == "int"), dtype=np.float32)
        )
    return np.asarray(_table(scheme.numbers).take(codes))


def _grid(scheme: Scheme, rows: range, stored: Matrix) -> Array:
    """One for each of the rows, and each block along them."""
    if scheme.layout in ("gptq", "awq"):
        return stored.floats(1, rows).T
    places = np.arange(rows.start, rows.stop) // scheme.block[0]
    return np.asarray(
        stored.floats(0, range(places[0], places[-1] + 1), scheme.scale_bytes)[places - places[0]]
    )


def _zero_points(scheme: Scheme, rows: range, stored: Matrix) -> Array:
    if stored.dtype != "int32":
        return _grid(scheme, rows, stored)
    if scheme.layout == "gemv":
        return _meant(_unpacked(stored.part(0, rows), scheme.bits), scheme)
    codes = _across(scheme, rows, stored, axis=int(scheme.layout != "rows"))
    return _meant((codes + scheme.zero_bias) & (2**scheme.bits - 1), scheme)


def _across(scheme: Scheme, rows: range, stored: Matrix, axis: int) -> Array:
    """Codes of which each word, along this axis, holds several rows."""
    word = 8 * itemsize(stored.dtype)
    words = stored.part(axis, range(rows.start * scheme.bits // word, -(-rows.stop * scheme.bits // word)))
    codes = _unpacked(words if axis else words.T, scheme.bits).T
    order = np.arange(len(rows))
    return np.ascontiguousarray(
        codes[order // 8 * 8 + np.take(_AWQ_NIBBLES, order % 8) if scheme.layout == "awq" else order]
    )


def _apply(operation: np.ufunc, values: Array, grid: Array, scheme: Scheme, groups: Array | None) -> None:
    columns, width = values.shape[1], scheme.block[1]
    if groups is None and columns % width == 0:
        blocks = values.reshape(len(values), -1, width)
        operation(blocks, grid[:, : blocks.shape[1], None], out=blocks)
    else:
        operation(values, grid.take(np.arange(columns) // width if groups is None else groups, 1), out=values)


def _unpacked(words: Array, bits: int) -> Array:
    """Each row is a stream of codes, lowest bits first."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return data
    if bits == 4:
        wide = data.astype("<u2")
        return np.asarray((wide | wide << 4) & 0x0F0F).view(np.uint8)
    # So many bytes hold eight codes.
    runs = np.pad(data, ((0, 0), (0, -data.shape[1] % bits))).reshape(len(data), -1, bits)
    eights = np.pad(runs, ((0, 0), (0, 0), (0, 8 - bits))).view("<u8")[..., 0]
    codes = np.zeros_like(eights)
    for place in range(8):
        codes |= (eights >> place * bits & 2**bits - 1) << place * 8
    return codes.view(np.uint8)


def _bitsandbytes(scheme: Scheme, rows: range, columns: int, get: Callable[[Companion], Matrix]) -> Array:
    """Its blocks run on from row to row, and its scales may be quantised in turn."""
    state, table, *nested = map(get, scheme.others)
    start, stop, width = rows.start * columns, rows.stop * columns, scheme.block[1]
    blocks = range(start // width, -(-stop // width))
    try:
        settings = json.loads(state.part(0, range(2**12)).tobytes())
        if (settings["blocksize"], settings["shape"][1:]) != (width, [columns]):
            raise ValueError("it has other sizes than the weight")
        offset = np.float32(settings["nested_offset"] if nested else 0)
    except (ValueError, LookupError, TypeError) as error:
        raise Refusal(f"its quant_state cannot be read: {error}", "corrupt_file") from error
    if nested:
        outer = nested[1].floats()[np.arange(blocks.start, blocks.stop) // 256]
        scales = nested[0].floats().take(get(scheme.scales).part(0, blocks)) * outer + offset
    else:
        scales = get(scheme.scales).floats(0, blocks)
    words = width // 2 // itemsize(get(scheme.codes).dtype)
    data = get(scheme.codes).part(0, range(blocks.start * words, blocks.stop * words)).ravel().view(np.uint8)
    # The high nibble comes first.
    pairs = table.floats().take(np.divmod(np.arange(256), 16)).T.copy().view(np.uint64)
    values = (
        pairs.take(np.pad(data, (0, -len(data) % (width // 2)))).view(np.float32).reshape(-1, width) * scales
    )
    return np.asarray(values.ravel()[start % width :][: stop - start].reshape(len(rows), columns))


@cache
def _table(dtype: str) -> Array:
    """What each byte stands for. Looking it up is quicker than ml_dtypes' casts."""
    import ml_dtypes

    return np.asarray(np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype)), np.float32)
