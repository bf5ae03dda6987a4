"""The files that an implementation leaves as its answer."""

from pathlib import Path

from shardcheck.contract import limits
from shardcheck.judge.outcome import NoAnswer


def read_output_file(output: Path, name: str) -> bytes:
    path = output / name
    if not path.is_file():
        raise NoAnswer(f"said ok, but wrote no {name}")
    if path.stat().st_size > limits.MAX_IN_MEMORY_BYTES:
        raise NoAnswer(f"{name} has more than {limits.MAX_IN_MEMORY_BYTES} bytes")
    return path.read_bytes()
