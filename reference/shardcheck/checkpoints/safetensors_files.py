"""safetensors headers. The library maps whole files and does not tell where a tensor lies, so we do this."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from shardcheck.checkpoints.contents import Payload, check_dtype, sizes
from shardcheck.checkpoints.source import SourceFile, understanding
from shardcheck.contract.boxes import TensorInfo
from shardcheck.contract.dtypes import FROM_SAFETENSORS, SAFETENSORS_NAMES, itemsize
from shardcheck.contract.errors import Refusal
from shardcheck.reference.geometry import strides_of

# The library's own limit.
_MAX_HEADER_BYTES = 100_000_000
_METADATA = "__metadata__"
_LFS_POINTER = b"version https://git-lfs"


class Header(NamedTuple):
    payloads: dict[str, Payload]
    metadata: dict[str, str]


def read_header(file: SourceFile) -> Header:
    """Refuses a file unless its tensors fill it exactly."""
    lead = file.read(0, min(file.size, len(_LFS_POINTER)))
    if lead == _LFS_POINTER:
        raise Refusal(
            f"{file.path}: is a Git LFS pointer, not the weights; run `git lfs pull`", "corrupt_file"
        )
    length = int.from_bytes(lead[:8], "little")
    if length > min(file.size - 8, _MAX_HEADER_BYTES):
        cause = f"it has {file.size} bytes, and claims a header of {length}"
        raise Refusal(f"{file.path}: is truncated or not a safetensors file: {cause}", "corrupt_file")
    with understanding(file.path, "a safetensors file"):
        entries = json.loads(file.read(8, length).decode(), object_pairs_hook=_without_repeats)
        metadata = dict(entries.pop(_METADATA, None) or {})
        if not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError(f"{_METADATA} holds more than text")
        payloads = {key: _payload(file, 8 + length, key, entry) for key, entry in entries.items()}
    _check_filled(file, 8 + length, payloads)
    return Header(payloads, metadata)


def make_header(name: str, tensors: Iterable[tuple[str, TensorInfo]], metadata: Mapping[str, str]) -> bytes:
    """For a file in which the tensors follow in this order."""
    entries: dict[str, object] = {_METADATA: {"format": "pt", **dict(sorted(metadata.items()))}}
    end = 0
    for key, (shape, dtype) in tensors:
        if key in entries:
            raise Refusal(f"{name} cannot hold a tensor under the key {key!r}, which is taken; rename it")
        start, end = end, end + math.prod(shape) * itemsize(dtype)
        entries[key] = {"dtype": SAFETENSORS_NAMES[dtype], "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        raise Refusal(f"{name} would hold more tensors than a safetensors header can list", "limit_exceeded")
    return len(text).to_bytes(8, "little") + text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} occurs twice")
    return result


def _payload(file: SourceFile, data_start: int, key: str, entry: Mapping[str, Any]) -> Payload:
    if entry["dtype"] not in FROM_SAFETENSORS:
        check_dtype(repr(entry["dtype"]), f"{file.path}: {key!r}")
    shape, (start, stop) = sizes(entry["shape"]), sizes(entry["data_offsets"])
    payload = Payload(file, data_start + start, FROM_SAFETENSORS[entry["dtype"]], shape, strides_of(shape))
    if payload.nbytes != stop - start:
        raise ValueError(f"{key!r} has {stop - start} bytes, but its shape takes {payload.nbytes}")
    return payload


def _check_filled(file: SourceFile, position: int, payloads: Mapping[str, Payload]) -> None:
    for start, length, key in sorted((each.start, each.nbytes, key) for key, each in payloads.items()):
        if start != position:
            raise Refusal(f"{file.path}: {key!r} does not start where the tensor before ends", "corrupt_file")
        position += length
        if position > file.size:
            cause = f"{key!r} ends at byte {position}, but the file has {file.size}"
            raise Refusal(f"{file.path}: is truncated: {cause}", "corrupt_file")
    if position != file.size:
        raise Refusal(f"{file.path}: has {file.size - position} bytes after its last tensor", "corrupt_file")
