"""Packing sequences into shards, sidecars and a manifest."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardcheck.authoring.tokens.sequences import Sequence, ShardDraft
from shardcheck.corpus.case import format_json
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array

MANIFEST_FILE = "MANIFEST.json"
MANIFEST_SCHEMA, SHARD_SCHEMA = "d2.manifest.v1", "d2.shard.v1"
COLUMNS = ("tok_off", "L", "gen_start", "r0", "row_off", "n_rows", "span_off", "n_span")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def store(shards: Iterable[ShardDraft]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    splits: dict[str, Any] = {}
    for shard in shards:
        payload = tensorfile.encode(_tensors(shard), {"schema": SHARD_SCHEMA, "split": shard.split})
        sidecar = format_json(_sidecar(shard, sha256(payload)))
        entry = {
            "file": f"{shard.name}.safetensors",
            "sha256": sha256(payload),
            "sidecar": f"{shard.name}.sidecar.json",
            "sidecar_sha256": sha256(sidecar),
        }
        files |= {entry["file"]: payload, entry["sidecar"]: sidecar}
        splits.setdefault(shard.split, {"files": []})["files"].append(entry)
    manifest = {"schema": MANIFEST_SCHEMA, "checks": {"plumbing_errors": 0}, "splits": splits}
    return {**files, MANIFEST_FILE: format_json(manifest)}


def index_table(lengths: Iterable[int], gen_starts: Iterable[int], window: int) -> Array:
    """`seq_index`, a column at a time."""
    length, gen_start = np.fromiter(lengths, np.int64), np.fromiter(gen_starts, np.int64)
    r0 = np.maximum(gen_start - window, 0)
    n_rows, n_span = length - r0, length - gen_start
    tok_off, row_off, span_off = (np.cumsum(count) - count for count in (length, n_rows, n_span))
    return np.stack([tok_off, length, gen_start, r0, row_off, n_rows, span_off, n_span], axis=1)


def _tensors(shard: ShardDraft) -> dict[str, Array]:
    sequences, window = shard.sequences, shard.parameters["W"]
    parts = [_stored_rows(sequence, window) for sequence in sequences]
    return {
        "seq_index": index_table(
            (len(s.tokens) for s in sequences), (s.gen_start for s in sequences), window
        ),
        **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
    }


def _stored_rows(sequence: Sequence, window: int) -> dict[str, Array]:
    position = np.arange(len(sequence.tokens), dtype=np.int32)
    in_reach, generated = position >= sequence.gen_start - window, position >= sequence.gen_start
    return {
        "tokens": sequence.tokens,
        "taps": sequence.taps[in_reach],
        "row_pos": position[in_reach],
        "top_ids": sequence.top_ids[generated],
        "top_lp": sequence.top_lp[generated],
        # No block uses these two. They say that each token lay outside its top k.
        "tok_lp": sequence.top_lp[generated, -1] - np.float32(100),
        "tok_rank": position[generated] + np.int32(sequence.top_ids.shape[1]),
        "resid": sequence.resid[generated],
    }


def _sidecar(shard: ShardDraft, digest: str) -> dict[str, Any]:
    sequences = [
        {
            "seq_id": sequence.seq_id,
            "source_docs": sequence.source_docs,
            "family": "text",
            "L": len(sequence.tokens),
            "gen_start": sequence.gen_start,
            "tokens_sha256": sha256(sequence.tokens.tobytes()),
        }
        for sequence in shard.sequences
    ]
    head = {"schema": SHARD_SCHEMA, "split": shard.split}
    return {**head, **shard.parameters, "sha256": digest, "sequences": sequences}
