"""The bytes that `torch.save` puts around one tensor's data.

`torch.save` needs the whole tensor in memory, and `zipfile` cannot take data from several threads, so the
ZIP is laid out here. It always has the 64-bit fields, so that there is one path for every size.
"""

import io
import math
import pickle
import struct
import zlib
from collections import OrderedDict
from functools import lru_cache
from typing import Any

from shardcheck.reference.geometry import strides_of
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import itemsize

_ALIGNMENT = 64
_SEE_ZIP64 = 0xFFFFFFFF
_ZIP64_VERSION = 45
# 1 January 1980, the earliest that a ZIP can say.
_DATE = 0x21


def frame(info: TensorInfo, crc32: int) -> tuple[bytes, bytes]:
    """What comes before the data and what comes after. Their lengths do not depend on the CRC32."""
    small = {"data.pkl": _pickled(info), "byteorder": b"little", "version": b"3\n"}
    length = math.prod(info.shape) * itemsize(info.dtype)
    members = [(name, data, len(data), zlib.crc32(data)) for name, data in small.items()]
    head = directory = b""
    for name, data, size, crc in [*members, ("data/0", b"", length, crc32)]:
        path = f"archive/{name}".encode()
        directory += _directory_entry(path, size, crc, len(head))
        head += _local_header(path, size, crc, len(head)) + data
    return head, directory + _end(len(members) + 1, len(head) + length, len(directory))


def _description(path: bytes, crc: int, extra: bytes) -> bytes:
    sizes = (_SEE_ZIP64, _SEE_ZIP64, len(path), len(extra))
    return struct.pack("<5H3I2H", _ZIP64_VERSION, 0, 0, 0, _DATE, crc, *sizes)


def _local_header(path: bytes, size: int, crc: int, offset: int) -> bytes:
    extra = struct.pack("<2H2Q", 1, 16, size, size)
    padding = -(offset + 30 + len(path) + len(extra) + 4) % _ALIGNMENT
    extra += b"FB" + struct.pack("<H", padding) + b"Z" * padding
    return b"PK\x03\x04" + _description(path, crc, extra) + path + extra


def _directory_entry(path: bytes, size: int, crc: int, offset: int) -> bytes:
    extra = struct.pack("<2H3Q", 1, 24, size, size, offset)
    made_by, rest = struct.pack("<H", _ZIP64_VERSION), struct.pack("<3H2I", 0, 0, 0, 0, _SEE_ZIP64)
    return b"PK\x01\x02" + made_by + _description(path, crc, extra) + rest + path + extra


def _end(count: int, start: int, length: int) -> bytes:
    versions = (_ZIP64_VERSION, _ZIP64_VERSION)
    return (
        struct.pack("<4sQ2H2I4Q", b"PK\x06\x06", 44, *versions, 0, 0, count, count, length, start)
        + struct.pack("<4sIQI", b"PK\x06\x07", 0, start + length, 1)
        + struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, count, count, length, min(start, _SEE_ZIP64), 0)
    )


@lru_cache(maxsize=1024)
def _pickled(info: TensorInfo) -> bytes:
    import torch

    storage = object()

    class Tensor:
        def __reduce__(self) -> tuple[Any, ...]:
            view = (storage, 0, info.shape, strides_of(info.shape))
            return torch._utils._rebuild_tensor_v3, (*view, False, OrderedDict(), getattr(torch, info.dtype))

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> object:
            length = math.prod(info.shape) * itemsize(info.dtype)
            return ("storage", torch.UntypedStorage, "0", "cpu", length) if value is storage else None

    data = io.BytesIO()
    pickler = Pickler(data, protocol=2)
    # Without the memo, the bytes do not depend on which objects happen to be the same one.
    pickler.fast = True
    pickler.dump(Tensor())
    return data.getvalue()
