"""The safetensors format. The library maps whole files and does not tell where a tensor lies."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes, understanding
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import (
    BITS,
    FLOAT4_PAIR,
    FROM_SAFETENSORS,
    NUMPY,
    SAFETENSORS_NAMES,
    Array,
    dtype_of,
    itemsize,
)

# The library's own limit.
_MAX_HEADER_BYTES = 100_000_000
_METADATA = "__metadata__"
_LFS_POINTER = b"version https://git-lfs"


class Stored(NamedTuple):
    # One that we do not know keeps the file's spelling, in quotes.
    dtype: str
    shape: Shape
    # Its bytes in the file.
    start: int
    stop: int


class Header(NamedTuple):
    tensors: dict[str, Stored]
    metadata: dict[str, str]


def read_header(read: Callable[[int, int], bytes], size: int, origin: object, whole: bool = True) -> Header:
    """`read` takes a start and a length. If `whole`, the tensors must fill the file exactly."""
    lead = read(0, min(size, len(_LFS_POINTER)))
    if lead == _LFS_POINTER:
        raise Refusal(f"{origin}: is a Git LFS pointer, not the weights; run `git lfs pull`", "corrupt_file")
    length = int.from_bytes(lead[:8], "little")
    if length > min(size - 8, _MAX_HEADER_BYTES):
        cause = f"it has {size} bytes, and claims a header of {length}"
        raise Refusal(f"{origin}: is truncated or not a safetensors file: {cause}", "corrupt_file")
    with understanding(origin, "a safetensors file"):
        entries = json.loads(read(8, length).decode(), object_pairs_hook=_without_repeats)
        metadata = entries.pop(_METADATA, None) or {}
        # Raises unless all of these are text, without lone surrogates.
        "".join([*entries, *metadata, *metadata.values()]).encode()
        tensors = {key: _stored(8 + length, key, entry) for key, entry in entries.items()}
    if whole:
        _check_filled(tensors, 8 + length, size, origin)
    return Header(tensors, metadata)


def make_header(
    name: str, tensors: Iterable[tuple[str, tuple[Shape, str]]], metadata: Mapping[str, str]
) -> bytes:
    """For a file in which the tensors follow in this order."""
    entries: dict[str, object] = {_METADATA: metadata} if metadata else {}
    end = 0
    for key, (shape, dtype) in tensors:
        if key in entries:
            raise Refusal(f"{name} cannot hold a tensor under the key {key!r}, which is taken; rename it")
        start, end = end, end + math.prod(shape) * itemsize(dtype)
        if dtype == FLOAT4_PAIR:
            if not shape:
                raise Refusal(f"{name} cannot hold {key!r}: safetensors has no scalar of {dtype}")
            shape = (*shape[:-1], 2 * shape[-1])
        entries[key] = {"dtype": SAFETENSORS_NAMES[dtype], "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(entries, separators=(",", ":"), check_circular=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        raise Refusal(f"{name} would hold more tensors than a safetensors header can list", "limit_exceeded")
    return len(text).to_bytes(8, "little") + text


def encode(tensors: Mapping[str, Array], metadata: Mapping[str, str] | None = None) -> bytes:
    """A small file. The same tensors and metadata always give the same bytes."""
    # Widest first keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0]))
    infos = [(name, (array.shape, dtype_of(array))) for name, array in ordered]
    header = make_header("a tensor file", infos, dict(sorted((metadata or {}).items())))
    return b"".join([header, *(array.tobytes() for _, array in ordered)])


def decode(data: bytes, name: object = "tensor file") -> dict[str, Array]:
    """Raises a `corrupt_file` refusal that starts with `name`."""
    arrays, tensors, view = {}, _header_of(data, name).tensors, memoryview(data)
    with understanding(name, "a safetensors file"):
        for key in sorted(tensors):
            dtype, shape, start, stop = tensors[key]
            if dtype not in BITS:
                check_dtype(dtype, f"{name}: {key!r}")
            arrays[key] = np.ndarray(shape, NUMPY[dtype], bytearray(view[start:stop]))
    return arrays


def metadata(data: bytes) -> dict[str, str]:
    return _header_of(data, "tensor file").metadata


def check_dtype(dtype: str, where: str) -> None:
    if dtype not in BITS:
        raise Refusal(f"{where} has the dtype {dtype}, which shardcheck does not read", "corrupt_file")


def _header_of(data: bytes, name: object) -> Header:
    return read_header(lambda start, length: data[start : start + length], len(data), name)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} occurs twice")
    return result


def _stored(data_start: int, key: str, entry: Mapping[str, Any]) -> Stored:
    dtype = FROM_SAFETENSORS.get(entry["dtype"]) or repr(entry["dtype"])
    shape, (start, stop) = sizes(entry["shape"]), sizes(entry["data_offsets"])
    if dtype == FLOAT4_PAIR:
        # The file counts values, and we count the bytes that hold two.
        if not shape or shape[-1] % 2:
            raise ValueError(f"{key!r} is F4 {list(shape)}, whose rows do not end on whole bytes")
        shape = (*shape[:-1], shape[-1] // 2)
    needed = math.prod(shape) * itemsize(dtype) if dtype in BITS else abs(stop - start)
    if needed != stop - start:
        raise ValueError(f"{key!r} has {stop - start} bytes, but its shape takes {needed}")
    return Stored(dtype, shape, data_start + start, data_start + stop)


def _check_filled(tensors: Mapping[str, Stored], position: int, size: int, origin: object) -> None:
    for start, stop, key in sorted((each.start, each.stop, key) for key, each in tensors.items()):
        if start != position:
            raise Refusal(f"{origin}: {key!r} does not start where the tensor before ends", "corrupt_file")
        if (position := stop) > size:
            cause = f"{key!r} ends at byte {stop}, but the file has {size}"
            raise Refusal(f"{origin}: is truncated: {cause}", "corrupt_file")
    if position != size:
        raise Refusal(f"{origin}: has {size - position} bytes after its last tensor", "corrupt_file")
