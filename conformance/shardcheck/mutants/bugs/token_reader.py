"""A correct reader of token shards, in steps small enough for a seeded bug to replace one."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shardcheck.contract import tensorfile
from shardcheck.contract.dtypes import Array
from shardcheck.contract.errors import Refusal, refusing
from shardcheck.kit.request import Request

Record = dict[str, Any]


@dataclass
class LoadedShard:
    split: str
    entry: Record
    sidecar: Record
    metadata: dict[str, str]
    tensors: dict[str, Array]


@dataclass
class Row:
    """A row of `seq_index`."""

    tok_off: int
    length: int
    gen_start: int
    r0: int
    row_off: int
    n_rows: int
    span_off: int
    n_span: int


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Refusal(f"breaks the rule on {rule}")


def rows_of(shard: LoadedShard) -> list[Row]:
    return [Row(*row) for row in shard.tensors["seq_index"].tolist()]


class TokenReader:
    def blocks(self, request: Request) -> dict[str, Array]:
        with refusing(OSError, KeyError):
            manifest = json.loads((request.root / "MANIFEST.json").read_bytes())
            self.check_manifest(manifest)
            self.check_writer(manifest)
            shards = [
                self.load(request.root, split, entry)
                for split in self.splits_to_check(manifest, request.split)
                for entry in self.entries(manifest["splits"][split])
            ]
            self.check_ids(shards)
            self.check_documents(shards)
        blocks = [
            self.block(shard, row, position)
            for shard in self.wanted(shards, request.split)
            for row in rows_of(shard)
            for position in self.positions(shard, row)
        ]
        self.check_not_empty(blocks)
        return {f"{n}/{name}": array for n, block in enumerate(blocks) for name, array in block.items()}

    def splits_to_check(self, manifest: Record, asked: str) -> Iterable[str]:
        return list(manifest["splits"])

    def entries(self, split: Record) -> list[Record]:
        return list(split["files"])

    def wanted(self, shards: list[LoadedShard], asked: str) -> list[LoadedShard]:
        return [shard for shard in shards if shard.split == asked]

    def load(self, root: Path, split: str, entry: Record) -> LoadedShard:
        self.check_paths(entry)
        payload, text = (root / entry["file"]).read_bytes(), (root / entry["sidecar"]).read_bytes()
        self.check_sidecar_hash(text, entry)
        shard = LoadedShard(split, entry, json.loads(text), {}, tensorfile.decode(payload))
        shard.metadata = tensorfile.metadata(payload)
        self.check_shard_hash(payload, shard)
        self.check_labels(shard)
        self.check_tensors(shard)
        self.check_index(shard)
        self.check_tokens(shard)
        self.check_row_pos(shard)
        return shard

    def check_manifest(self, manifest: Record) -> None:
        require(manifest["schema"] == "d2.manifest.v1", "the manifest's schema")

    def check_writer(self, manifest: Record) -> None:
        require(manifest["checks"]["plumbing_errors"] == 0, "plumbing errors")

    def check_paths(self, entry: Record) -> None:
        paths = [Path(entry["file"]), Path(entry["sidecar"])]
        require(not any(path.is_absolute() or ".." in path.parts for path in paths), "paths")

    def check_sidecar_hash(self, text: bytes, entry: Record) -> None:
        require(hashlib.sha256(text).hexdigest() == entry["sidecar_sha256"], "the sidecar's hash")

    def check_shard_hash(self, payload: bytes, shard: LoadedShard) -> None:
        digest = hashlib.sha256(payload).hexdigest()
        require(digest == shard.entry["sha256"] == shard.sidecar["sha256"], "the shard's hash")

    def check_labels(self, shard: LoadedShard) -> None:
        for labels in (shard.sidecar, shard.metadata):
            require((labels["schema"], labels["split"]) == ("d2.shard.v1", shard.split), "schema and split")

    def check_tensors(self, shard: LoadedShard) -> None:
        rows, sidecar = list(self.implied_rows(shard)), shard.sidecar
        n_rows, n_span = sum(row.n_rows for row in rows), sum(row.n_span for row in rows)
        wanted = {
            "seq_index": ("int64", len(rows), 8),
            "tokens": ("int32", sum(row.length for row in rows)),
            "taps": ("bfloat16", n_rows, len(sidecar["tap_layers"]) * sidecar["hidden"]),
            "row_pos": ("int32", n_rows),
            "top_ids": ("int32", n_span, sidecar["topk"]),
            "top_lp": ("float32", n_span, sidecar["topk"]),
            "tok_lp": ("float32", n_span),
            "tok_rank": ("int32", n_span),
            "resid": ("float32", n_span),
        }
        for name, kind in wanted.items():
            require((shard.tensors[name].dtype.name, *shard.tensors[name].shape) == kind, name)

    def implied_rows(self, shard: LoadedShard) -> Iterator[Row]:
        row = Row(0, 0, 0, 0, 0, 0, 0, 0)
        for sequence in shard.sidecar["sequences"]:
            length, start = sequence["L"], sequence["gen_start"]
            require(1 <= start < length, "gen_start")
            r0 = max(0, start - shard.sidecar["W"])
            row_off, span_off = row.row_off + row.n_rows, row.span_off + row.n_span
            row = Row(
                row.tok_off + row.length, length, start, r0, row_off, length - r0, span_off, length - start
            )
            yield row

    def check_index(self, shard: LoadedShard) -> None:
        require(rows_of(shard) == list(self.implied_rows(shard)), "seq_index")

    def check_tokens(self, shard: LoadedShard) -> None:
        for row, sequence in zip(self.implied_rows(shard), shard.sidecar["sequences"], strict=True):
            tokens = shard.tensors["tokens"][row.tok_off :][: row.length]
            require(hashlib.sha256(tokens.tobytes()).hexdigest() == sequence["tokens_sha256"], "tokens")

    def check_row_pos(self, shard: LoadedShard) -> None:
        wanted = [position for row in self.implied_rows(shard) for position in range(row.r0, row.length)]
        require(shard.tensors["row_pos"].tolist() == wanted, "row_pos")

    def check_ids(self, shards: list[LoadedShard]) -> None:
        ids = [sequence["seq_id"] for shard in shards for sequence in shard.sidecar["sequences"]]
        require(len(ids) == len(set(ids)), "seq_id")

    def check_documents(self, shards: list[LoadedShard]) -> None:
        homes: dict[str, str] = {}
        for shard in shards:
            for document in (name for entry in shard.sidecar["sequences"] for name in entry["source_docs"]):
                require(homes.setdefault(document, shard.split) == shard.split, "source documents")

    def check_not_empty(self, blocks: list[dict[str, Array]]) -> None:
        require(blocks, "empty splits")

    def positions(self, shard: LoadedShard, row: Row) -> range:
        return range(row.gen_start - 1, row.length - 2)

    def block(self, shard: LoadedShard, row: Row, position: int) -> dict[str, Array]:
        window, targets = self.window(shard, position), position + 2 + np.arange(shard.sidecar["K"])
        mask = self.mask(shard, row, targets)
        stored = {
            "labels": self.tokens(shard, row, targets),
            "previous": self.tokens(shard, row, targets - 1),
            **{
                name: shard.tensors[tensor].take(self.span_rows(row, targets), 0, mode="clip")
                for name, tensor in (("top_ids", "top_ids"), ("top_logp", "top_lp"), ("tail_mass", "resid"))
            },
        }
        stored["top_ids"] = stored["top_ids"].astype(np.int64)
        for name, filler in self.fillers().items():
            stored[name][~mask] = filler
        return {
            "inputs/P": np.array(position),
            "inputs/anchor": self.tokens(shard, row, np.array(position + 1)),
            "inputs/positions": window[None],
            "inputs/taps": self.taps(shard, row, window)[None],
            "targets/position_mask": mask[None],
            **{f"targets/{name}": array[None] for name, array in stored.items()},
        }

    def window(self, shard: LoadedShard, position: int) -> Array:
        return np.arange(max(0, position - shard.sidecar["W"] + 1), position + 1)

    def taps(self, shard: LoadedShard, row: Row, window: Array) -> Array:
        return np.asarray(shard.tensors["taps"].take(row.row_off + window - row.r0, 0, mode="clip"))

    def tokens(self, shard: LoadedShard, row: Row, positions: Array) -> Array:
        return np.array(shard.tensors["tokens"].take(row.tok_off + positions, mode="clip"), np.int64)

    def span_rows(self, row: Row, targets: Array) -> Array:
        return np.asarray(targets + row.span_off - row.gen_start)

    def mask(self, shard: LoadedShard, row: Row, targets: Array) -> Array:
        return targets < row.length

    def fillers(self) -> dict[str, float]:
        return {"labels": -1, "previous": 0, "top_ids": -1, "top_logp": -np.inf, "tail_mass": 1}
