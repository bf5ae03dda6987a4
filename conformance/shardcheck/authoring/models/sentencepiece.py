"""A tokenizer.model for a list of tokens, written with no library so that a case is the same everywhere."""

import struct
from collections.abc import Mapping, Sequence

# The numbers are those of sentencepiece_model.proto.
_NORMAL, _UNKNOWN, _CONTROL = 1, 2, 3
_BPE = 2


def sentencepiece_file(tokens: Sequence[str], ids: Mapping[str, int]) -> bytes:
    """`ids` are those of unk, bos, eos and perhaps pad. An earlier token is merged first."""
    kinds = dict.fromkeys(ids.values(), _CONTROL) | {ids["unk"]: _UNKNOWN}
    pieces = (
        _message({1: token.encode(), 2: 0.0 if n in kinds else -float(n), 3: kinds.get(n, _NORMAL)})
        for n, token in enumerate(tokens)
    )
    fields = {"unk": 45, "bos": 46, "eos": 47, "pad": 48}
    trainer = {3: _BPE, 4: len(tokens), **{fields[role]: tokens[n].encode() for role, n in ids.items()}}
    # It keeps runs of spaces.
    normalizer = {1: b"identity", 4: 0}
    rest = _message({2: _message(trainer), 3: _message(normalizer)})
    return b"".join(_message({1: piece}) for piece in pieces) + rest


def _message(fields: Mapping[int, object]) -> bytes:
    return b"".join(_field(number, value) for number, value in fields.items())


def _field(number: int, value: object) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    return _varint(number << 3 | 5) + struct.pack("<f", value)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
