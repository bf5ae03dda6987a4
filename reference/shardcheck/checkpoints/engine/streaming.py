"""Producing outputs on a few threads, each with its own two buffers.

Reading, copying, hashing and writing all release the GIL. A hash must see its bytes in order, so a step
waits for the one before it only there.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple, TypeVar

import numpy as np

from shardcheck.checkpoints.engine.gathering import Fill, Gatherer
from shardcheck.checkpoints.engine.jobs import Chunk, Job, steps_of
from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.storage.staging import write_at
from shardcheck.checkpoints.tensors.outputs import Output, narrowed
from shardcheck.checkpoints.tensors.windows import boxes_within, content_window, narrow, view
from shardcheck.tensors.dtypes import Array, itemsize

T = TypeVar("T")
STEP_BYTES = 8 * 2**20
MAX_THREADS = 6


class _Turn(NamedTuple):
    after: threading.Event | None
    done: threading.Event

    @property
    def has_come(self) -> bool:
        return self.after is None or self.after.is_set()


class _Step(NamedTuple):
    chunks: list[Chunk]
    turns: dict[Hash, _Turn]


def stream(groups: Iterable[Sequence[Job]], advance: Callable[[int], None]) -> None:
    """Do the jobs. `advance` is told of each number of bytes made."""
    groups = list(groups)
    wide = needs_wide_bands(job for group in groups for job in group)
    capacity, threads = (4 * STEP_BYTES, 3) if wide else (STEP_BYTES, MAX_THREADS)

    def start_worker() -> Callable[[_Step], None]:
        buffer, gatherer = np.empty(capacity, np.uint8).data, Gatherer(STEP_BYTES)
        return lambda step: advance(_take(step, buffer, gatherer))

    in_parallel(_in_turn(steps_of(groups, capacity)), start_worker, threads)


def read_range(output: Output, start: int, stop: int, room: Array | None = None) -> Array:
    """Some of its elements in C order, as unsigned integers. For a range of modest length.

    `room` has bytes to hold them. Using it again spares the page faults of fresh memory.
    """
    nbytes = (stop - start) * itemsize(output.target.dtype)
    values = np.empty(nbytes, np.uint8) if room is None else room[:nbytes]
    Gatherer(STEP_BYTES).fill(_fills(Chunk(Job(output), start, stop), values.data))
    return values.view(f"u{itemsize(output.target.dtype)}")


def in_parallel(
    tasks: Iterator[T], start_worker: Callable[[], Callable[[T], None]], most_threads: int = MAX_THREADS
) -> None:
    """Threads take the tasks in order. The first error, or an interrupt, stops them all."""
    # More than there are cores, to run while others wait for their turn, the GIL or the disk.
    lock, stop, count = threading.Lock(), threading.Event(), min(2 * core_count() + 1, most_threads)

    def run() -> None:
        work = start_worker()
        while not stop.is_set():
            with lock:
                task = next(tasks, None)
            if task is None:
                return
            work(task)

    with ThreadPoolExecutor(count) as pool:
        try:
            for worker in as_completed([pool.submit(run) for _ in range(count)]):
                worker.result()
        finally:
            stop.set()


def needs_wide_bands(jobs: Iterable[Job]) -> bool:
    """Each band of a transposed tensor touches all of its source, so fewer threads take wider bands."""
    large = (job for job in jobs if job.nbytes > STEP_BYTES)
    return any(move.source.strides[-1:] > (1,) for job in large for move in job.output.moves)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def make(chunks: Iterable[Chunk], buffer: memoryview, gatherer: Gatherer) -> list[tuple[Chunk, memoryview]]:
    """Each chunk with its bytes, which lie side by side in the buffer."""
    made, used = [], 0
    for chunk in chunks:
        made.append((chunk, buffer[used : used + chunk.nbytes]))
        used += chunk.nbytes
    gatherer.fill(fill for chunk, data in made for fill in _fills(chunk, data))
    return made


def _in_turn(steps: Iterator[list[Chunk]]) -> Iterator[_Step]:
    latest: dict[Hash, threading.Event] = {}
    for chunks in steps:
        hashes = {each for job, _, _ in chunks for each in (job.content_hash, job.file_hash) if each}
        # Only the steps in hand can be unfinished.
        latest = {each: done for each, done in latest.items() if not done.is_set()}
        turns = {each: _Turn(latest.get(each), threading.Event()) for each in hashes}
        latest |= {each: turn.done for each, turn in turns.items()}
        yield _Step(chunks, turns)


def _take(step: _Step, buffer: memoryview, gatherer: Gatherer) -> int:
    try:
        made = make(step.chunks, buffer, gatherer)
        for chunk, data in made:
            if chunk.job.path:
                size = itemsize(chunk.job.output.target.dtype)
                write_at(chunk.job.path, chunk.job.start + chunk.start * size, data)
        _hash(made, step.turns)
        return sum(len(data) for _, data in made)
    finally:
        # After an error the hashes are worthless, but no thread may be left waiting.
        for turn in step.turns.values():
            turn.done.set()


def _fills(chunk: Chunk, data: memoryview) -> list[Fill]:
    size = itemsize(chunk.job.output.target.dtype)
    moves = [
        narrowed(move, box)
        for move in chunk.job.moves
        for box in boxes_within(move.target, chunk.start, chunk.stop)
    ]
    fills = [Fill(move, view(data, chunk.start, move.target, size)) for move in moves]
    if sum(fill.into.size for fill in fills) < chunk.stop - chunk.start:
        np.frombuffer(data, np.uint8).fill(0)
    return fills


def _hash(made: list[tuple[Chunk, memoryview]], turns: dict[Hash, _Turn]) -> None:
    feeds: dict[Hash, list[Iterable[memoryview]]] = {}
    for chunk, data in made:
        if chunk.job.file_hash:
            feeds.setdefault(chunk.job.file_hash, []).append([data])
        if chunk.job.content_hash:
            feeds.setdefault(chunk.job.content_hash, []).append(_without_padding(chunk, data))
    while feeds:
        # A step often ends one fragment and begins the next. Waiting for the first would chain them all.
        each = next((each for each in feeds if turns[each].has_come), next(iter(feeds)))
        after, done = turns[each]
        if after:
            after.wait()
        for part in feeds.pop(each):
            for data in part:
                each.update(data)
        done.set()


def _without_padding(chunk: Chunk, data: memoryview) -> Iterator[memoryview]:
    target = chunk.job.output.target
    if not any(target.padding.before + target.padding.after):
        yield data
    elif target.content.size:
        content = content_window(target)
        for box in boxes_within(content, chunk.start, chunk.stop):
            part = view(data, chunk.start, narrow(content, box), itemsize(target.dtype))
            yield np.ascontiguousarray(part).reshape(-1).data.cast("B")
