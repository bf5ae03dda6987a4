"""One .npy file, or an .npz file that is not compressed."""

import io
import zipfile

from numpy.lib import format as npy

from shardcheck.checkpoints.files.archives import members_of
from shardcheck.checkpoints.storage.checksums import crc32_text
from shardcheck.checkpoints.storage.files import Blob
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding
from shardcheck.reference.geometry import strides_of

_MOST_HEADER_BYTES = 2**14


def detect(source: SourceFolder) -> bool:
    return not source.is_folder and source.path.name.endswith((".npy", ".npz"))


def read(source: SourceFolder) -> Inventory:
    builder, file = Builder(), source.file(source.path.name)
    with understanding(file.path, "a file of NumPy's"):
        try:
            members = (
                members_of(file.whole) if file.name.endswith(".npz") else {file.name: (file.whole, None)}
            )
        except zipfile.BadZipFile as error:
            raise ValueError(error) from error
        for name, (blob, crc) in members.items():
            if crc is not None:
                file.expect(blob.start, blob.length, crc32_text(crc), repr(name))
            builder.add(name.removesuffix(".npy"), _payload(name, blob))
    return builder.finish()


def _payload(name: str, blob: Blob) -> Payload:
    header = io.BytesIO(blob.file.read(blob.start, min(blob.length, _MOST_HEADER_BYTES)))
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(header)
    if not dtype.isnative:
        raise Refusal(f"{blob.file.path}: {name!r} is big-endian", "corrupt_file")
    # NumPy saves bfloat16 as pairs of bytes.
    kind = "bfloat16" if dtype.name == "void16" else dtype.name
    strides = strides_of(shape[::-1])[::-1] if is_fortran else strides_of(shape)
    payload = Payload(blob.file, blob.start + header.tell(), kind, shape, strides)
    if payload.nbytes != blob.length - header.tell():
        raise ValueError(f"{name!r} is not as long as its header says")
    return payload
