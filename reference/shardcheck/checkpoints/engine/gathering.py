"""Carrying out moves: from files into buffers, through a scratch buffer of fixed size."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from shardcheck.checkpoints.storage.locations import Reader
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.checkpoints.tensors.outputs import Move
from shardcheck.checkpoints.tensors.windows import is_run, narrow, span, view
from shardcheck.compare.numbers import numbers
from shardcheck.reference.geometry import Window, strides_of
from shardcheck.tensors import functions
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import NUMPY, Array, dtype_of, itemsize

# Reading this many unwanted bytes costs about as much as one more call.
_WORTH_SKIPPING = 8 * 2**10
_MAX_RUNS = 2**15
# A transposing copy goes by tiles of this many elements a side, which stay in the cache.
_TILE = 256
_CACHE_LINE = 64
# Casts hold a few copies of their input, so they take this many elements at a time.
_CAST_ELEMENTS = 2**18
_ROUNDED_ALIKE = {"float16", "bfloat16", "float32"}
_BFLOAT16_INFINITY = 0x7F80


class Fill(NamedTuple):
    move: Move
    # The move's target, as unsigned integers.
    into: Array


class Gatherer:
    """One for each thread."""

    def __init__(self, scratch_bytes: int) -> None:
        self._scratch = np.empty(scratch_bytes, np.uint8).data

    def fill(self, fills: Iterable[Fill]) -> None:
        by_payload: dict[Payload, list[Fill]] = defaultdict(list)
        for fill in fills:
            by_payload[fill.move.payload].append(fill)
        for payload, group in by_payload.items():
            with payload.file.opened() as reader:
                if len(group) == 1 or not self._fill_from_one_read(reader, payload, group):
                    for move, into in sorted(group, key=lambda fill: fill.move.source.start):
                        self._fill(reader, move, into)

    def _fill_from_one_read(self, reader: Reader, payload: Payload, group: list[Fill]) -> bool:
        """Rows that are dealt out as columns, or to replicas, need be read only once."""
        ranges = [(move.source.start, move.source.start + span(move.source)) for move, _ in group]
        first, stop = min(start for start, _ in ranges), max(stop for _, stop in ranges)
        size = itemsize(payload.dtype)
        overlap = stop - first < sum(stop - start for start, stop in ranges)
        dense = stop - first <= 4 * sum(into.size for _, into in group)
        if not (overlap and dense) or (stop - first) * size > len(self._scratch):
            return False
        _read(reader, payload, first, self._scratch[: (stop - first) * size])
        for move, into in group:
            _store(move, view(self._scratch, first, move.source, size), into)
        return True

    def _fill(self, reader: Reader, move: Move, into: Array) -> None:
        payload, source = move.payload, move.source
        if _is_plain(move) and into.flags.c_contiguous and is_run(source):
            _read(reader, payload, source.start, into.reshape(-1).data.cast("B"))
            return
        size = itemsize(payload.dtype)
        apart, run = _runs(source, size)
        count = math.prod(source.extent[axis] for axis in apart)
        if count * run * size > len(self._scratch) or count > _MAX_RUNS:
            for half in _halves(source):
                self._fill(reader, move._replace(source=narrow(source, half)), into[half.selector])
        elif not apart:
            _read(reader, payload, source.start, self._scratch[: run * size])
            _store(move, view(self._scratch, source.start, source, size), into)
        else:
            _store(move, self._read_apart(reader, payload, source, apart, run), into)

    def _read_apart(
        self, reader: Reader, payload: Payload, source: Window, apart: list[int], run: int
    ) -> Array:
        """One read for each run, packed side by side. They are no use to a checksum."""
        size = itemsize(payload.dtype)
        lengths, steps = (tuple(part[axis] for axis in apart) for part in source[1:])
        starts = np.array(payload.start + source.start * size)
        for length, step in zip(lengths, steps, strict=True):
            starts = np.add.outer(starts, np.arange(length) * (step * size))
        reader.read_runs(starts.ravel().tolist(), run * size, self._scratch)
        packed = dict(zip(apart, strides_of(lengths), strict=True))
        strides = tuple(packed[a] * run if a in packed else stride for a, stride in enumerate(source.strides))
        return view(self._scratch, 0, Window(0, source.extent, strides), size)


def _read(reader: Reader, payload: Payload, position: int, buffer: memoryview) -> None:
    start = payload.start + position * itemsize(payload.dtype)
    reader.read_into(start, buffer)
    payload.file.offer(start, buffer)


def _runs(window: Window, size: int) -> tuple[list[int], int]:
    """The axes whose steps are too far apart to read across, outermost first, and the span of the others."""
    axes = sorted((a for a, length in enumerate(window.extent) if length > 1), key=window.strides.__getitem__)
    run = 1
    while axes and (window.strides[axes[0]] - run) * size <= _WORTH_SKIPPING:
        axis = axes.pop(0)
        run += (window.extent[axis] - 1) * window.strides[axis]
    return axes[::-1], run


def _halves(window: Window) -> tuple[Box, Box]:
    """Cut across the axis that is outermost in storage, so that reads keep going forward."""
    axis = max((a for a, length in enumerate(window.extent) if length > 1), key=window.strides.__getitem__)
    zeros, extent, middle = (0,) * len(window.extent), window.extent, window.extent[axis] // 2

    def changed(values: tuple[int, ...], value: int) -> tuple[int, ...]:
        return (*values[:axis], value, *values[axis + 1 :])

    return Box(zeros, changed(extent, middle)), Box(
        changed(zeros, middle), changed(extent, extent[axis] - middle)
    )


def _is_plain(move: Move) -> bool:
    return not (move.casts or move.payload.conjugate or move.payload.negative)


def _store(move: Move, bits: Array, into: Array) -> None:
    if _is_plain(move):
        _copy(bits, into)
    elif bits.size > _CAST_ELEMENTS:
        for half in _halves(Window(0, bits.shape, bits.strides)):
            _store(move, bits[half.selector], into[half.selector])
    else:
        plain = np.empty(bits.shape, bits.dtype)
        _copy(bits, plain)
        into[...] = _converted(move, plain).view(into.dtype)


def _copy(bits: Array, into: Array) -> None:
    if bits.ndim < 2 or bits.strides[-1] <= bits.itemsize or bits.size <= _TILE**2:
        into[...] = bits
        return
    # Packing first, with rows of an odd number of cache lines, keeps a column from falling on the same few.
    stored = sorted(range(bits.ndim), key=lambda axis: (bits.shape[axis] > 1, -bits.strides[axis]))
    *outer, row = bits[..., :_TILE].transpose(stored).shape
    line = _CACHE_LINE // bits.itemsize
    room = np.empty((*outer, (-(-row // line) | 1) * line if row >= line else row), bits.dtype)
    for start in range(0, bits.shape[-1], _TILE):
        tile = bits[..., start : start + _TILE].transpose(stored)
        packed = room[tuple(map(slice, tile.shape))]
        packed[...] = tile
        into[..., start : start + _TILE].transpose(stored)[...] = packed


def _converted(move: Move, bits: Array) -> Array:
    # These two spare the import of ml_dtypes, which is slow.
    dtypes = () if move.payload.negative else (move.payload.dtype, *move.casts)
    if dtypes == ("bfloat16", "float32"):
        return np.asarray(numbers(bits, "bfloat16"))
    if dtypes == ("bfloat16", "float16") and (bits & 0x7FFF).max(initial=0) <= _BFLOAT16_INFINITY:
        return _float16_table().take(bits, mode="wrap")
    values = bits.view(NUMPY[move.payload.dtype])
    if move.payload.conjugate:
        values = to_numpy(to_torch(values).conj())
    if move.payload.negative:
        values = to_numpy(to_torch(values).neg())
    for step in move.casts:
        values = _cast(values, step) if step in NUMPY else functions.applied(values, *functions.parsed(step))
    return values


@cache
def _float16_table() -> Array:
    """By the bits of a bfloat16. Looking one up is several times as quick as NumPy's cast."""
    with np.errstate(over="ignore", invalid="ignore"):
        return numbers(np.arange(2**16, dtype=np.uint16), "bfloat16").astype(np.float16)


def _cast(values: Array, dtype: str) -> Array:
    """As torch casts, so that the result is the reference's. It is imported only where NumPy may differ."""
    if {dtype_of(values), dtype} <= _ROUNDED_ALIKE and not np.isnan(wide := values.astype(np.float32)).any():
        with np.errstate(over="ignore"):
            return wide.astype(NUMPY[dtype], copy=False)
    import torch

    return to_numpy(to_torch(values).to(getattr(torch, dtype)))
