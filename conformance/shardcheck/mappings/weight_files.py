"""The names of tensors that a converter wrote in a layout of its own, perhaps with a file for each rank."""

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import TypeVar

T = TypeVar("T")

SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".gguf", ".npz", ".npy")
_DCP = ".metadata"
_NO_WEIGHTS = re.compile(r"\._.*|(training_args|optimizer|scheduler|rng_state|tokenizer).*")
RANKED = re.compile(r"rank([0-9]+)/(.*)")


def places_of_weights(files: Iterable[str]) -> list[str]:
    """Among a folder's files, at any depth: those that may hold weights, and the folders that DCP wrote."""
    paths = [path for path in map(PurePosixPath, files) if not _NO_WEIGHTS.fullmatch(path.name)]
    places = [
        path.parent if path.name == _DCP else path
        for path in paths
        if path.suffix in SUFFIXES or path.name == _DCP
    ]
    return sorted(
        map(str, places), key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)
    )


def as_one_table(tables: Iterable[Mapping[str, T]]) -> dict[str, T]:
    """If no two share a name, they are one checkpoint. Otherwise each is a rank, as in `rank1/w`."""
    filled = [table for table in tables if table]
    merged = {name: tensor for table in filled for name, tensor in table.items()}
    if len(merged) == sum(map(len, filled)):
        return merged
    return {
        f"rank{rank}/{name}": tensor for rank, table in enumerate(filled) for name, tensor in table.items()
    }
