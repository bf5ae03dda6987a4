"""Running `diff`'s engine in a process of its own, so that a crash is reported and its memory is freed."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

from shardcheck.contract.errors import InputError
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.dtypes import Array


def run_engine(spec: str, checkpoint: Path, token_ids: list[int]) -> Array:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            answer = pool.submit(_logits, spec, checkpoint, token_ids).result()
        except BrokenProcessPool as error:
            raise InputError(f"--engine={spec}: crashed on {checkpoint}") from error
    if isinstance(answer, str):
        raise InputError(answer)
    return answer


def _logits(spec: str, checkpoint: Path, token_ids: list[int]) -> Array | str:
    """Or what went wrong."""
    from shardcheck.runner.loading import load_engine

    # What it prints must stay out of the result.
    os.dup2(2, 1)
    try:
        engine = load_engine(spec, "--engine")
    except InputError as error:
        return str(error)
    try:
        given = engine(checkpoint, token_ids)
        return np.asarray(to_numpy(given) if hasattr(given, "detach") else given, np.float32)
    except (Exception, SystemExit) as error:
        return f"--engine={spec}: failed on {checkpoint}: {type(error).__name__}: {error}"
