"""The files that an implementation leaves as its answer."""

from pathlib import Path

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.contract.operations import RESULT_FILE
from shardcheck.judge.outcome import NoAnswer
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array


def read_result(output: Path) -> dict[str, Array]:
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
