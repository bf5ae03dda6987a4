"""Cutting outputs into steps that fit a buffer."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.tensors.coalescing import coalesced
from shardcheck.checkpoints.tensors.outputs import Move, Output
from shardcheck.checkpoints.tensors.windows import box_window, content_window, count_before, narrow, unravel
from shardcheck.layouts.fragments import Target
from shardcheck.reference.geometry import strides_of
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import itemsize

# Small tensors share a step, but not so many that one thread has all the work.
_MAX_CHUNKS = 256


@dataclass(eq=False, slots=True)
class Job:
    """An output, and what becomes of its bytes."""

    output: Output
    # Takes its elements without the padding.
    content_hash: Hash | None = None
    # Takes all its bytes. Jobs that share one must come in the file's order, and in separate groups.
    file_hash: Hash | None = None
    path: Path | None = None
    start: int = 0
    moves: Sequence[Move] = field(init=False)

    def __post_init__(self) -> None:
        self.moves = coalesced(self.output.moves)

    @property
    def nbytes(self) -> int:
        return math.prod(self.output.target.padded_shape) * itemsize(self.output.target.dtype)


class Chunk(NamedTuple):
    """Elements start..stop of a job's stored tensor."""

    job: Job
    start: int
    stop: int

    @property
    def nbytes(self) -> int:
        return (self.stop - self.start) * itemsize(self.job.output.target.dtype)


def steps_of(groups: Iterable[Sequence[Job]], capacity: int) -> Iterator[list[Chunk]]:
    """The chunks of a step take at most `capacity` bytes.

    A group is pieces of one tensor. They advance together, a band of rows at a time, so that each source is
    read once and from front to back, however it was cut.
    """
    step: list[Chunk] = []
    used = 0
    for band in (band for group in groups for band in _bands(group, capacity)):
        wanted = sum(chunk.nbytes for chunk in band)
        for chunk in band:
            if step and (used + max(wanted, chunk.nbytes) > capacity or len(step) == _MAX_CHUNKS):
                yield step
                step, used = [], 0
            step.append(chunk)
            used, wanted = used + chunk.nbytes, 0
    if step:
        yield step


def _bands(group: Sequence[Job], capacity: int) -> Iterator[list[Chunk]]:
    shape, dtype = group[0].output.info
    most, total = capacity // itemsize(dtype), math.prod(shape)
    row = next((stride for stride in strides_of(shape) if 0 < stride <= most), 1)
    step = most - most % row
    cuts = range(step, total, step)
    ranges = [pairwise(_edges(job.output.target, cuts)) for job in group]
    for band in zip(*ranges, strict=True):
        yield [
            Chunk(job, first, min(first + most, stop))
            for job, (start, stop) in zip(group, band, strict=True)
            for first in range(start, stop, most)
        ]


def _edges(target: Target, cuts: range) -> Iterator[int]:
    """Where positions in the logical tensor fall in the target's storage, and its two ends."""
    yield 0
    end = math.prod(target.padded_shape)
    if cuts:
        content, place = content_window(target), box_window(target.box, target.global_shape)
        skipped, count = target.flat_range[0] if target.flat_range else 0, target.content.size
        for cut in cuts:
            done = max(count_before(place, cut) - skipped, 0) if count else 0
            if done >= count:
                yield end
            else:
                yield narrow(content, Box(unravel(done, strides_of(content.extent)), ())).start
    yield end
