"""An answer in no known form: every tensor in every safetensors, torch, NumPy and GGUF file."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from shardcheck.contract.errors import BadOutput, InputError, Refusal
from shardcheck.contract.text import load_json
from shardcheck.fixtures.saving import Found, read_arrays
from shardcheck.forms.conversion import Side
from shardcheck.mappings.weight_files import as_one_table, places_of_weights
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import BITS, NUMPY, Array


def read(path: Path, side: Side) -> Found:
    """It finds no tensors at all if a file is in some other format, which is no fault."""
    files = (str(file.relative_to(path)) for file in path.rglob("*") if file.is_file())
    places = places_of_weights(files) if path.is_dir() else [""]
    tables = [_read(path / place, place.removesuffix(".npy") or path.stem) for place in places]
    config = None
    with suppress(InputError):
        config = load_json(path / CONFIG_FILE)
    return Found({} if None in tables else as_one_table(filter(None, tables)), config=config)


def _read(path: Path, name: str) -> dict[str, Array] | None:
    """`name` is for a file that holds one tensor and does not name it."""
    if path.is_dir():
        return read_arrays(path)
    with path.open("rb") as file:
        start = file.read(9)
    try:
        if start.startswith(b"GGUF") or path.suffix == ".gguf":
            from shardcheck.tensors import gguffile

            return gguffile.read(path, dequantises=False).tensors
        if start.endswith(b"{") or path.suffix == ".safetensors":
            return tensorfile.decode(path.read_bytes(), str(path))
        if start.startswith(b"\x93NUMPY"):
            return _of_numpy({name: np.load(path)})
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                is_numpy = all(member.endswith(".npy") for member in archive.namelist())
            if is_numpy:
                with np.load(path) as arrays:
                    return _of_numpy(dict(arrays))
    except (Refusal, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadOutput(
            str(error) if isinstance(error, Refusal) else f"{path}: cannot be read: {error}"
        ) from error
    try:
        return read_arrays(path) if start.startswith((b"PK", b"\x80")) else None
    except BadOutput:
        return None


def _of_numpy(arrays: dict[str, Array]) -> dict[str, Array]:
    """NumPy saves bfloat16 as pairs of bytes."""
    typed = {
        name: a.view(NUMPY["bfloat16"]) if a.dtype == np.dtype("V2") else a for name, a in arrays.items()
    }
    return {
        name: array.astype(NUMPY[array.dtype.name])
        for name, array in typed.items()
        if array.dtype.name in BITS
    }
