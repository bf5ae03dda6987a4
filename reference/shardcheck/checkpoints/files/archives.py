"""Reading what `torch.save` writes, a ZIP of a pickle and raw storages, without loading any tensor."""

import io
import math
import struct
import warnings
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

from shardcheck.checkpoints.files.pickles import (
    StandIn,
    Substitutes,
    check_unfolded,
    dtype_name,
    repickle,
    stand_in,
    unpickle,
)
from shardcheck.checkpoints.storage.checksums import crc32_text
from shardcheck.checkpoints.storage.files import Blob, prefetch
from shardcheck.checkpoints.storage.locations import Reader
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes
from shardcheck.tensors.dtypes import itemsize
from shardcheck.tensors.tensorfile import check_dtype

# A pickle of the number with which torch 1.5 and earlier began a file.
PRE_ZIP_MAGIC = b"\x80\x02\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
ZIP_MAGIC = b"PK\x03\x04"
# As in the record of one tensor, whose headers lie together.
_FEW_MEMBERS = 8
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_STORAGE_DTYPES = {
    "Bool": "bool", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64", "Byte": "uint8",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128", "Untyped": "uint8",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Storage:
    blob: Blob
    dtype: str


class Archive:
    """Opening one has the CRC32 of every member checked before any result is given."""

    def __init__(self, blob: Blob, what: str = "the archive") -> None:
        """`what` names it within its file, as in "the record of 'w'"."""
        self._origin = f"{blob.file.path}: {what}"
        self._repeated_bytes = 0
        # Each with its CRC32.
        self.members: dict[str, tuple[Blob, int]] = {}
        try:
            self.members = {name.partition("/")[2]: each for name, each in members_of(blob).items()}
            with blob.file.opened() as reader:
                self._small = {
                    name: _Slice(member, reader).read()
                    for name, (member, _) in self.members.items()
                    if not name.startswith("data/")
                }
        except (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError, struct.error) as error:
            cause = f"is damaged, truncated or not from torch.save ({error})"
            if blob.file.read(blob.start, min(blob.length, len(PRE_ZIP_MAGIC))) == PRE_ZIP_MAGIC:
                cause = "is in torch.save's format from before ZIP; load it with torch and save it again"
            raise Refusal(f"{self._origin} {cause}", "corrupt_file") from error
        # With `set_crc32_options(False)`, torch writes 0 for all of them.
        if not any(crc for _, crc in self.members.values()):
            warnings.warn(f"{blob.file.path}: saved without CRC32s, so damage cannot be seen", stacklevel=1)
            return
        for name, (member, crc) in self.members.items():
            if name.startswith("data/"):
                blob.file.expect(member.start, member.length, crc32_text(crc), what)
            elif zlib.crc32(self._small[name]) != crc:
                raise Refusal(f"{self._origin} is damaged: {name} does not have its CRC32", "digest_mismatch")

    def load(self, substitutes: Substitutes | None = None) -> Any:
        """The saved object, with a `Payload` for each tensor. Its other classes are stand-ins."""
        if self._small.get("byteorder", b"little") != b"little":
            raise Refusal(f"{self._origin} is not little-endian", "corrupt_file")
        if "data.pkl" not in self._small:
            raise Refusal(f"{self._origin} has no data.pkl", "corrupt_file")
        tensors = {
            "torch._utils._rebuild_tensor_v2": self._tensor_v2,
            "torch._utils._rebuild_tensor_v3": self._tensor_v3,
        }
        data = self._small["data.pkl"]
        saved = unpickle(data, self._origin, {**_WRAPPERS, **tensors, **(substitutes or {})}, self._storage)
        check_unfolded(saved, len(data), self._origin)
        return saved

    def _storage(self, key: Any) -> Storage:
        _, kind, name, *_ = key
        dtype = _STORAGE_DTYPES.get(kind.name.removesuffix("Storage"), kind.kind)
        return Storage(self.members[f"data/{name}"][0], dtype)

    def _tensor_v2(self, storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Payload:
        return self._tensor_v3(storage, offset, shape, strides, *rest[:2], storage.dtype, *rest[2:])

    def _tensor_v3(self, storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Payload:
        _requires_grad, _hooks, dtype, *more = rest
        dtype = dtype_name(dtype) if isinstance(dtype, StandIn) else dtype
        check_dtype(dtype, self._origin)
        flags = (more[0] if more else None) or {}
        (offset,), shape, strides = sizes([offset]), sizes(shape), sizes(strides)
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if 0 not in shape and (last + 1) * itemsize(dtype) > storage.blob.length:
            raise Refusal(f"{self._origin} has a tensor that leaves its storage", "corrupt_file")
        self._repeated_bytes += max(math.prod(shape) * itemsize(dtype) - storage.blob.length, 0)
        if self._repeated_bytes > limits.MAX_EXPANDED_BYTES:
            cause = f"has a tensor of shape {list(shape)} that is expanded from {storage.blob.length} bytes"
            limit = f"the limit is {limits.MAX_EXPANDED_BYTES} repeated bytes in a file"
            raise Refusal(f"{self._origin} {cause}; {limit}", "limit_exceeded")
        start = storage.blob.start + offset * itemsize(dtype)
        conjugate, negative = bool(flags.get("conj")), bool(flags.get("neg"))
        return Payload(storage.blob.file, start, dtype, shape, strides, conjugate, negative)


def members_of(blob: Blob) -> dict[str, tuple[Blob, int]]:
    """Those of a ZIP archive that is not compressed, each with its CRC32."""
    members = {}
    with blob.file.opened() as reader, zipfile.ZipFile(view := _Slice(blob, reader)) as archive:
        if len(archive.infolist()) > _FEW_MEMBERS:
            prefetch((blob.file, blob.start + info.header_offset) for info in archive.infolist())
        for info in archive.infolist():
            view.seek(info.header_offset)
            magic, name_length, extra_length = _LOCAL_HEADER.unpack(view.read(_LOCAL_HEADER.size))
            start = view.tell() + name_length + extra_length
            if magic != ZIP_MAGIC or start + info.file_size > blob.length:
                raise ValueError(f"{info.filename!r} is not where its directory says")
            if info.compress_type != zipfile.ZIP_STORED:
                raise ValueError(f"{info.filename!r} is compressed")
            member = Blob(blob.file, blob.start + start, info.file_size)
            members[info.filename] = member, info.CRC
    return members


def archive_of(value: object) -> bytes:
    """What `torch.save` writes of a value that holds no tensor."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in {"data.pkl": repickle(value), "version": b"3\n"}.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return data.getvalue()


def _first(tensor: object, *_: object) -> object:
    return tensor


def from_type(rebuild: Any, kind: StandIn, arguments: Any, state: object) -> object:
    """A plain tensor that has Python attributes, or a subclass, whose meaning only its own code knows."""
    if kind.kind == "torch.Tensor":
        return rebuild(*arguments)
    return stand_in("torch._tensor", "_rebuild_from_type_v2")(rebuild(*arguments), kind, state)


_WRAPPERS: Substitutes = {
    "torch._tensor._rebuild_from_type_v2": from_type,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
}


class _Slice(io.RawIOBase):
    """A range of a file, for `zipfile` to read as if it were all there is."""

    def __init__(self, blob: Blob, reader: Reader) -> None:
        self.blob, self._reader, self._position = blob, reader, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self.blob.length)[whence]
        if position < 0:
            raise ValueError("it is too short")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(self.blob.length - self._position, 0)
        data = self._reader.read(self.blob.start + self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
