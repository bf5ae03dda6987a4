"""The tensors of a safetensors file, as payloads."""

from typing import NamedTuple

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.reference.geometry import strides_of
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.tensorfile import check_dtype, read_header


class FileHeader(NamedTuple):
    payloads: dict[str, Payload]
    metadata: dict[str, str]


def read_payloads(file: SourceFile) -> FileHeader:
    header, payloads = read_header(file.read, file.size, file.path), {}
    # Tensors that are alike are checked once, and share a shape.
    shapes: dict[tuple[str, Shape], Shape] = {}
    for key, (dtype, shape, start, _) in header.tensors.items():
        if (dtype, shape) not in shapes:
            check_dtype(dtype, f"{file.path}: {key!r}")
        shape = shapes.setdefault((dtype, shape), shape)
        payloads[key] = Payload(file, start, dtype, shape, strides_of(shape))
    return FileHeader(payloads, header.metadata)
