"""Reading a record by its likeness to an earlier one. A model of many experts has 50,000 that are alike."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

from shardcheck.checkpoints.files.archives import Archive
from shardcheck.checkpoints.storage.checksums import crc32_text
from shardcheck.checkpoints.storage.files import Blob
from shardcheck.checkpoints.tensors.inventory import Payload

_MOST_FRAME_BYTES = 2**12


@dataclass(frozen=True)
class Pattern:
    """The bytes before and after a record's storage. Only the storage's CRC32 and an id may vary."""

    head: bytes
    tail: bytes
    crc: bytes
    save_id: bytes
    # Where those two first lie in the tail.
    crc_at: slice
    save_id_at: slice
    # Its start counts from the record's.
    payload: Payload

    @classmethod
    def of(cls, record: Blob, archive: Archive, payload: Payload) -> Self | None:
        storages = [member for name, member in archive.members.items() if name.startswith("data/")]
        if len(storages) != 1 or not (named := archive.members.get(".data/serialization_id")):
            return None
        (storage, number), save_id = storages[0], b"".join(named[0].blocks())
        if not number or record.length - storage.length > _MOST_FRAME_BYTES:
            return None
        before, crc = storage.start - record.start, number.to_bytes(4, "little")
        head, tail = _frame(record, before, record.length - before - storage.length)
        # A CRC32 follows its member and is in the directory. Any more would be other bytes that look like it.
        if (tail.count(crc), tail.count(save_id), tail.count(_crc_of(save_id))) != (2, 1, 2):
            return None
        crc_at, save_id_at = (
            slice(tail.index(each), tail.index(each) + len(each)) for each in (crc, save_id)
        )
        return cls(
            head, tail, crc, save_id, crc_at, save_id_at, replace(payload, start=payload.start - record.start)
        )

    def read(self, record: Blob, what: str) -> Payload | None:
        """Of a record of the same length. None unless every other byte of its frame is the pattern's."""
        head, tail = _frame(record, len(self.head), len(self.tail))
        crc, save_id = tail[self.crc_at], tail[self.save_id_at]
        expected = self.tail.replace(self.crc, crc).replace(self.save_id, save_id)
        expected = expected.replace(_crc_of(self.save_id), _crc_of(save_id))
        if (head, tail) != (self.head, expected) or not any(crc):
            return None
        length = record.length - len(head) - len(tail)
        record.file.expect(record.start + len(head), length, crc32_text(int.from_bytes(crc, "little")), what)
        like = self.payload
        start = record.start + like.start
        return Payload(
            record.file, start, like.dtype, like.shape, like.strides, like.conjugate, like.negative
        )


def _frame(record: Blob, before: int, after: int) -> tuple[bytes, bytes]:
    with record.file.opened() as reader:
        return reader.read(record.start, before), reader.read(record.start + record.length - after, after)


def _crc_of(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
