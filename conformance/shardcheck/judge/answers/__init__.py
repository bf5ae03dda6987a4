"""Turning an answer into tensors.

An operation whose answer is a plan or a file has a module of its name here, with
`read(case, output, facts)`. That returns tensors, or raises `NoAnswer` or `WrongAnswer`.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcheck.contract import limits, tensorfile
from shardcheck.contract.dtypes import Array
from shardcheck.contract.errors import Refusal
from shardcheck.contract.operations import ANSWERED_WITH_FACTS, RESULT_FILE
from shardcheck.corpus.case import Case
from shardcheck.judge.outcome import NoAnswer

_READERS = {module.name for module in pkgutil.iter_modules(__path__)}


def read_answer(case: Case, output: Path, facts: Mapping[str, Any]) -> Mapping[str, Array]:
    """For an invalid case, this only makes sure that there is an answer."""
    if case.operation in ANSWERED_WITH_FACTS and not facts:
        raise NoAnswer("said ok, but gave no facts")
    if case.operation in _READERS:
        reader = importlib.import_module(f"{__name__}.{case.operation}")
        return {} if case.codes else reader.read(case, output, facts)
    if case.operation in ANSWERED_WITH_FACTS:
        return {}
    try:
        return tensorfile.decode(read_output_file(output, RESULT_FILE), RESULT_FILE)
    except Refusal as refusal:
        raise NoAnswer(f"said ok, but {refusal}") from refusal


def read_output_file(output: Path, name: str) -> bytes:
    path = output / name
    if not path.is_file():
        raise NoAnswer(f"said ok, but wrote no {name}")
    if path.stat().st_size > limits.MAX_IN_MEMORY_BYTES:
        raise NoAnswer(f"{name} has more than {limits.MAX_IN_MEMORY_BYTES} bytes")
    return path.read_bytes()
