"""GGUF files, under their own names. A quantised tensor is its blocks: rows of uint8.

The `gguf` package has the types. Its reader maps a local file and makes arrays for every token of the
vocabulary, which takes seconds, so the header is walked here.
"""

import json
import math
import struct
from typing import Any

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Extras, Inventory, Payload
from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding
from shardcheck.reference.geometry import strides_of
from shardcheck.systems.hf.folders import series_of
from shardcheck.tensors.digests import digest_bytes

FILES = r"(?!\._).*\.gguf"
_MAGIC = b"GGUF"
# Before a quantised tensor's name, the metadata key that has its type.
_TYPE_KEY = "ggml_type."
_PLAIN = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
_PLAIN |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
# struct's letter for each type of value, by its number.
_LETTERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_READ_BYTES = 2**18
_MOST_HEADER_BYTES = 2**27


def detect(source: SourceFolder) -> bool:
    if source.is_folder:
        return len(set(map(series_of, source.matching(FILES)))) == 1
    file = source.file(source.path.name)
    return file.size >= len(_MAGIC) and file.read(0, len(_MAGIC)) == _MAGIC


def read(source: SourceFolder) -> Inventory:
    builder, names = Builder(), source.matching(FILES) or source.names
    seen: set[str] = set()
    for file in map(source.file, names):
        with understanding(file.path, "a GGUF file"):
            metadata, payloads = _Header(file).read()
        if (count := metadata.get("split.count") or 1) != len(names):
            cause = f"is one of {count} files, and {len(names)} are given; give a folder with just those"
            raise Refusal(f"{file.path}: {cause}", "missing_file")
        for name, payload in payloads:
            if name in seen:
                raise Refusal(f"{file.path}: holds {name!r} a second time", "coverage_overlap")
            seen.add(name)
            builder.add(name, payload)
        kept = {key: json.dumps(value) for key, value in metadata.items() if not key.startswith("split.")}
        builder.extras.header_metadata |= kept
    return builder.finish()


def metadata_of(extras: Extras) -> dict[str, Any]:
    """An array is given by its length and digest."""
    return {key: json.loads(text) for key, text in extras.header_metadata.items()}


def metadata_under(source: SourceFolder, prefix: str) -> dict[str, Any]:
    """The keys that start so, without that start. Here an array is a list."""
    file = source.file((source.matching(FILES) or source.names)[0])
    with understanding(file.path, "a GGUF file"):
        metadata, _ = _Header(file, unfolds=prefix).read()
    return {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}


def quantised_types(extras: Extras) -> dict[str, str]:
    entries = metadata_of(extras).items()
    return {key.removeprefix(_TYPE_KEY): kind for key, kind in entries if key.startswith(_TYPE_KEY)}


class _Header:
    def __init__(self, file: SourceFile, unfolds: str | None = None) -> None:
        self._file, self._data, self._at, self._unfolds = file, bytearray(), 0, unfolds

    def read(self) -> tuple[dict[str, Any], list[tuple[str, Payload]]]:
        if self._take(len(_MAGIC)) != _MAGIC or self._number("I") not in (2, 3):
            raise ValueError("it does not start as little-endian GGUF 2 or 3 does")
        tensors, entries = self._count(), self._count()
        metadata = dict(self._entry() for _ in range(entries))
        if len(metadata) < entries or any(key.startswith(_TYPE_KEY) for key in metadata):
            raise ValueError(f"it has a key twice, or one that starts with {_TYPE_KEY}")
        listed = [(self._text(), self._shape(), self._number("I"), self._number("Q")) for _ in range(tensors)]
        data = self._at + -self._at % metadata.get("general.alignment", 32)
        return metadata, [
            (name, self._payload(name, shape, kind, data + offset, metadata))
            for name, shape, kind, offset in listed
        ]

    def _payload(
        self, name: str, shape: list[int], number: int, start: int, metadata: dict[str, Any]
    ) -> Payload:
        import gguf

        kind = gguf.GGMLQuantizationType(number)
        stored = tuple(shape)
        if kind.name not in _PLAIN:
            stored, metadata[_TYPE_KEY + name] = gguf.quant_shape_to_byte_shape(shape, kind), kind.name
        payload = Payload(self._file, start, _PLAIN.get(kind.name, "uint8"), stored, strides_of(stored))
        self._file.blob(start, payload.nbytes, repr(name))
        return payload

    def _shape(self) -> list[int]:
        if not 1 <= (rank := self._number("I")) <= limits.MAX_RANK:
            raise ValueError(f"a tensor has {rank} axes")
        return [self._number("Q") for _ in range(rank)][::-1]

    def _entry(self) -> tuple[str, Any]:
        key, kind = self._text(), self._number("I")
        if kind != _ARRAY or self._unfolds is None or not key.startswith(self._unfolds):
            return key, self._value(kind)
        kind, count = self._number("I"), self._count()
        return key, [self._value(kind) for _ in range(count)]

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._text()
        if kind != _ARRAY:
            value = self._number(_LETTERS[kind])
            return value if math.isfinite(value) else str(value)
        start, kind, count = self._at, self._number("I"), self._count()
        if kind == _STRING:
            for _ in range(count):
                self._take(self._number("Q"))
        else:
            self._take(count * struct.calcsize(f"<{_LETTERS[kind]}"))
        return {"length": count, "digest": digest_bytes(bytes(self._data[start : self._at]))}

    def _text(self) -> str:
        return self._take(self._number("Q")).decode(errors="backslashreplace")

    def _count(self) -> int:
        if (count := int(self._number("Q"))) > min(self._file.size, limits.MAX_FRAGMENTS):
            raise ValueError(f"it lists {count} items")
        return count

    def _number(self, letter: str) -> Any:
        return struct.unpack(f"<{letter}", self._take(struct.calcsize(f"<{letter}")))[0]

    def _take(self, length: int) -> bytearray:
        start, self._at = self._at, self._at + length
        if self._at > len(self._data):
            if self._at > min(self._file.size, _MOST_HEADER_BYTES):
                raise ValueError(f"its header is cut short, or has over {_MOST_HEADER_BYTES} bytes")
            stop = min(self._at + _READ_BYTES, self._file.size)
            self._data += self._file.read(len(self._data), stop - len(self._data))
        return self._data[start : self._at]
