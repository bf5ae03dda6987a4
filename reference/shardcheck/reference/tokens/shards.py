"""The rules for one shard: its tensors are what its sidecar says."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.reference.tokens.documents import Sidecar, check_schema
from shardcheck.reference.tokens.files import ShardFile
from shardcheck.tensors.dtypes import Array


class IndexRow(NamedTuple):
    """A row of `seq_index`."""

    tok_off: int
    L: int
    gen_start: int
    r0: int
    row_off: int
    n_rows: int
    span_off: int
    n_span: int


@dataclass(frozen=True)
class VerifiedShard:
    file: ShardFile
    window: int
    slots: int
    index: tuple[IndexRow, ...]


def check_shard(file: ShardFile, sidecar: Sidecar, sidecar_path: Path) -> VerifiedShard:
    check_schema(file.metadata.get("schema"), Sidecar.SCHEMA, f"{file.path}: metadata: schema")
    if (split := file.metadata.get("split")) != sidecar.split:
        raise Refusal(f"{file.path}: metadata: split is {split!r}, not {sidecar.split!r}", "invalid_document")
    index = tuple(_index_of(sidecar, sidecar_path))
    _check_tensors(file, sidecar, index)
    with file.open() as stream:
        _check_index(file, stream, index)
        for row, entry in zip(index, sidecar.sequences, strict=True):
            where = f"{file.path}: sequence {entry.seq_id!r}"
            _check_tokens(file.rows(stream, "tokens", row.tok_off, row.L), entry.tokens_sha256, where)
            _check_positions(file.rows(stream, "row_pos", row.row_off, row.n_rows), row, where)
    return VerifiedShard(file, sidecar.window, sidecar.slots, index)


def _index_of(sidecar: Sidecar, path: Path) -> Iterator[IndexRow]:
    tok_off = row_off = span_off = 0
    for number, entry in enumerate(sidecar.sequences):
        length, gen_start = entry.length, entry.gen_start
        if gen_start >= length:
            cause = f"gen_start is {gen_start}, which is not less than L, {length}"
            raise Refusal(f"{path}: sequences[{number}]: {cause}", "invalid_document")
        r0 = max(0, gen_start - sidecar.window)
        row = IndexRow(tok_off, length, gen_start, r0, row_off, length - r0, span_off, length - gen_start)
        yield row
        tok_off, row_off, span_off = tok_off + length, row_off + row.n_rows, span_off + row.n_span


def _check_tensors(file: ShardFile, sidecar: Sidecar, index: tuple[IndexRow, ...]) -> None:
    rows, spans = sum(row.n_rows for row in index), sum(row.n_span for row in index)
    wanted = {
        "seq_index": ("int64", (len(index), len(IndexRow._fields))),
        "tokens": ("int32", (sum(row.L for row in index),)),
        "taps": ("bfloat16", (rows, len(sidecar.tap_layers) * sidecar.hidden)),
        "row_pos": ("int32", (rows,)),
        "top_ids": ("int32", (spans, sidecar.topk)),
        "top_lp": ("float32", (spans, sidecar.topk)),
        "tok_lp": ("float32", (spans,)),
        "tok_rank": ("int32", (spans,)),
        "resid": ("float32", (spans,)),
    }
    for name, (dtype, shape) in wanted.items():
        stored = file.tensors.get(name)
        if stored is None:
            raise Refusal(f"{file.path}: has no tensor {name!r}", "missing_tensor")
        if stored.dtype != dtype:
            raise Refusal(f"{file.path}: {name} is {stored.dtype}, not {dtype}", "dtype_mismatch")
        if stored.shape != shape:
            cause = f"has the shape {list(stored.shape)}, but its sidecar implies {list(shape)}"
            raise Refusal(f"{file.path}: {name} {cause}", "shape_mismatch")


def _check_index(file: ShardFile, stream: BufferedReader, index: tuple[IndexRow, ...]) -> None:
    stored = file.rows(stream, "seq_index", 0, len(index)).tolist()
    for number, (stored_row, row) in enumerate(zip(stored, index, strict=True)):
        for column, found, wanted in zip(IndexRow._fields, stored_row, row, strict=True):
            if found != wanted:
                cause = f"{column} is {found}, but its sidecar implies {wanted}"
                raise Refusal(f"{file.path}: seq_index[{number}]: {cause}", "invalid_document")


def _check_tokens(tokens: Array, sha256: str, where: str) -> None:
    if hashlib.sha256(tokens.tobytes()).hexdigest() != sha256:
        raise Refusal(f"{where}: its tokens do not have their tokens_sha256", "digest_mismatch")


def _check_positions(positions: Array, row: IndexRow, where: str) -> None:
    if not np.array_equal(positions, np.arange(row.r0, row.L)):
        raise Refusal(f"{where}: row_pos does not count from {row.r0} to {row.L - 1}", "invalid_document")
