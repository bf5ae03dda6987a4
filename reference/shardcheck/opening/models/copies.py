"""Checking that what a checkpoint stores twice is the same both times."""

import math
from collections.abc import Sequence

import numpy as np

from shardcheck.checkpoints.engine.streaming import in_parallel, read_range
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.opening.models.assembly import Copies
from shardcheck.tensors.dtypes import itemsize

_BAND_BYTES = 4 * 2**20


def disagreements(copies: Sequence[Copies], workers: Workers) -> list[str]:
    """A sentence for each of the model's tensors whose copies differ."""
    if not copies:
        return []
    infos = [each.pieces[0].info for each in copies]
    unequal = {number for number, each in enumerate(copies) if each.pieces[1].info != infos[number]}
    sizes = [(math.prod(shape), itemsize(dtype)) for shape, dtype in infos]
    advance = workers.progress("Checking copies", sum(map(math.prod, sizes)))
    bands = (
        (number, start, min(start + _BAND_BYTES // size, count))
        for number, (count, size) in enumerate(sizes)
        for start in range(0, count, _BAND_BYTES // size)
        if number not in unequal
    )

    def check(band: tuple[int, int, int]) -> None:
        number, start, stop = band
        first, second = (read_range(piece, start, stop) for piece in copies[number].pieces)
        if not np.array_equal(first, second):
            unequal.add(number)
        advance(first.nbytes)

    in_parallel(bands, lambda: check, most_threads=2)
    examples = {copies[number].of: copies[number].names for number in sorted(unequal, reverse=True)}
    return [
        f"{a} and {b} should both hold {name}, but they differ" for name, (a, b) in sorted(examples.items())
    ]
