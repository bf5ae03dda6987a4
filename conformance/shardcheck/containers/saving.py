"""What a container is given to write, and what it finds when it reads."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardcheck.contract import tensorfile
from shardcheck.contract.arrays import to_numpy, to_torch
from shardcheck.contract.conversion import Side
from shardcheck.contract.dtypes import Array
from shardcheck.contract.errors import BadOutput, Refusal


@dataclass(frozen=True)
class Saved:
    side: Side
    # The values of its holding's `ranks` and `whole`. In an invalid case, some tensors are not there.
    ranks: Sequence[Mapping[str, Array]]
    whole: Mapping[str, Array]
    # config.json and the tokenizer.
    side_files: Mapping[str, bytes]
    # The ranks whose files are to be left out.
    lost_ranks: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Found:
    """Whole tensors, or each rank's, named as by `conversion.by_rank`."""

    tensors: Mapping[str, Array]
    # For each rank's: the ranks that the format stores, which need not be all.
    ranks: Sequence[int] | None = None
    config: Any = None
    adapter_config: Any = None


class Container(NamedTuple):
    # Gives the files, by their paths in the folder.
    write: Callable[[Saved], Mapping[str, bytes]]
    # Raises `BadOutput` for what the form's own library could not load.
    read: Callable[[Path, Side], Found]


def torch_saved(value: object) -> bytes:
    import torch

    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def tensor_saved(array: Array) -> bytes:
    """As `torch_saved` of one tensor, but quick once its dtype and shape have been seen."""
    if not (blank := _blank_archive(array.dtype, array.shape)):
        return torch_saved(to_torch(array))
    head, tails, data = *blank, array.tobytes()
    return head + data + _crc(data).join(tails)


@lru_cache(maxsize=1024)
def _blank_archive(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[bytes, list[bytes]] | None:
    """What lies around the data, split at the two copies of its checksum. None if they are unclear."""
    zeros = np.zeros(shape, dtype)
    archive = torch_saved(to_torch(zeros))
    members = zipfile.ZipFile(io.BytesIO(archive)).infolist()
    header = next(member.header_offset for member in members if member.filename.endswith("/data/0"))
    # A local header has 30 bytes, the last of which are the lengths of the two fields that follow it.
    start = header + 30 + sum(struct.unpack_from("<HH", archive, header + 26))
    tails = archive[start + zeros.nbytes :].split(_crc(zeros.tobytes()))
    return (archive[:start], tails) if zeros.size and len(tails) == 3 else None


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def read_arrays(path: Path) -> dict[str, Array]:
    """As `read_output`, but a safetensors file needs no torch."""
    if path.suffix == ".safetensors" and path.is_file():
        try:
            return tensorfile.decode(path.read_bytes(), str(path))
        except Refusal as refusal:
            raise BadOutput(str(refusal)) from refusal
    from shardcheck.kit.outputs import read_output

    return {name: to_numpy(tensor) for name, tensor in read_output(path).items()}
