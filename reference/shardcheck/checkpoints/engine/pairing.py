"""Reading two outputs of one shape side by side, on a few threads, with no hash."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np

from shardcheck.checkpoints.engine import streaming
from shardcheck.checkpoints.engine.gathering import Gatherer
from shardcheck.checkpoints.engine.jobs import Chunk, Job, steps_of
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.tensors.dtypes import Array, itemsize

# Takes a pair's index, a position in it, and both sides' elements from there, as unsigned integers.
Visit: TypeAlias = Callable[[int, int, Array, Array], None]

# A thread takes this many steps in a row, so that most checksums see their bytes in order.
_STEPS_IN_A_ROW = 16


def side_by_side(pairs: Sequence[tuple[Output, Output]], start_worker: Callable[[], Visit]) -> None:
    """Show every element of each pair to a worker, once, in no fixed order."""
    jobs = [(Job(a), Job(b)) for a, b in pairs]
    capacity, in_a_row, threads = _pace([job for pair in jobs for job in pair])
    # The side with the wider dtype decides what fits.
    indexes = {max(pair, key=lambda job: job.nbytes): index for index, pair in enumerate(jobs)}
    steps = steps_of(([job] for job in indexes), capacity)

    def start() -> Callable[[list[list[Chunk]]], None]:
        buffers = [np.empty(capacity, np.uint8).data for _ in range(2)]
        gatherer, visit = Gatherer(streaming.STEP_BYTES), start_worker()

        def read(step: list[Chunk], side: int) -> Iterator[Array]:
            chunks = [chunk._replace(job=jobs[indexes[chunk.job]][side]) for chunk in step]
            for chunk, data in streaming.make(chunks, buffers[side], gatherer):
                yield np.frombuffer(data, f"u{itemsize(chunk.job.output.target.dtype)}")

        def take(row: list[list[Chunk]]) -> None:
            for step in row:
                for chunk, a, b in zip(step, read(step, 0), read(step, 1), strict=True):
                    visit(indexes[chunk.job], chunk.start, a, b)

        return take

    streaming.in_parallel(iter(lambda: list(islice(steps, in_a_row)), []), start, threads)


def _pace(jobs: Sequence[Job]) -> tuple[int, int, int]:
    """The bytes of a step, the steps that a thread takes in a row, and the most threads."""
    step = streaming.STEP_BYTES
    if streaming.needs_wide_bands(jobs):
        return 4 * step, 1, 2
    if any(move.payload.file.path.is_remote for job in jobs for move in job.moves[:1]):
        return step, 1, streaming.MAX_THREADS
    # Both sides' bytes should still be in the cache when they are compared.
    return step // 2, _STEPS_IN_A_ROW, min(max(streaming.core_count(), 2), streaming.MAX_THREADS)
