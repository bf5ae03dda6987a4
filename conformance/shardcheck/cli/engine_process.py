"""Running `diff`'s engine in a process of its own, so that a crash is reported and its memory is freed."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract.errors import InputError
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.dtypes import Array


@contextmanager
def started_engine(spec: str) -> Iterator[Callable[[Path, list[int]], Array]]:
    """For one call. The engine's imports run while the caller prepares it."""

    def run(checkpoint: Path, token_ids: list[int]) -> Array:
        try:
            loading.result()
            answer = pool.submit(_logits, spec, checkpoint, token_ids).result()
        except BrokenProcessPool as error:
            raise InputError(f"--engine={spec}: crashed on {checkpoint}") from error
        pool.shutdown()
        if isinstance(answer, str):
            raise InputError(answer)
        return answer

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        loading = pool.submit(_load, spec)
        yield run


def _load(spec: str) -> None:
    # What it prints must stay out of the result.
    os.dup2(2, 1)
    _engine(spec)


@cache
def _engine(spec: str) -> Callable[[Path, list[int]], Any]:
    from shardcheck.runner.loading import load_engine

    return load_engine(spec, "--engine")


def _logits(spec: str, checkpoint: Path, token_ids: list[int]) -> Array | str:
    """Or what went wrong."""
    try:
        given = _engine(spec)(checkpoint, token_ids)
        return np.asarray(to_numpy(given) if hasattr(given, "detach") else given, np.float32)
    except (Exception, SystemExit) as error:
        return f"--engine={spec}: failed on {checkpoint}: {type(error).__name__}: {error}"
