"""Every refusal code whose condition holds for a folder of token shards."""

import json
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from shardcheck.authoring.draft import Draft
from shardcheck.authoring.tokens.storing import (
    MANIFEST_FILE,
    MANIFEST_SCHEMA,
    SHARD_SCHEMA,
    index_table,
    sha256,
)
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array

Record = Mapping[str, Any]

DTYPES = {
    "seq_index": "int64",
    "taps": "bfloat16",
    **dict.fromkeys(("tokens", "row_pos", "top_ids", "tok_rank"), "int32"),
    **dict.fromkeys(("top_lp", "tok_lp", "resid"), "float32"),
}


def audit(draft: Draft) -> set[str]:
    checker = _Checker({name: data for name, data in draft.files.items() if name not in draft.stage})
    checker.folder(draft.request)
    return checker.codes


class _Checker:
    """Goes on after a fault, for as far as the input can still be read."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self.codes: set[str] = set()

    def require(self, condition: object, code: str = "invalid_document") -> bool:
        if not condition:
            self.codes.add(code)
        return bool(condition)

    def folder(self, request: Record) -> None:
        version = request.get("version", 1)
        self.require(version == 1 or type(version) is not int, "unsupported_version")
        self.require(_fits({**request, "version": 1} if type(version) is int else request, "request-blocks"))
        manifest = self.document(self.file(MANIFEST_FILE), "token-manifest", MANIFEST_SCHEMA)
        if manifest is None:
            return
        self.require(manifest["checks"]["plumbing_errors"] == 0)
        sidecars = [
            (split, self.entry(entry, split))
            for split, listed in manifest["splits"].items()
            for entry in listed["files"]
        ]
        sequences = [(split, s) for split, sidecar in sidecars if sidecar for s in sidecar["sequences"]]
        self.require(len({s["seq_id"] for _, s in sequences}) == len(sequences))
        homes = {(document, split) for split, s in sequences for document in s["source_docs"]}
        self.require(max(Counter(document for document, _ in homes).values(), default=1) == 1)
        if all(sidecar for _, sidecar in sidecars):
            spans = (s["L"] - s["gen_start"] for split, s in sequences if split == request.get("split"))
            self.require(max(spans, default=0) >= 2)

    def file(self, name: str) -> bytes | None:
        outside = not name or name.startswith("/") or "\\" in name or ".." in name.split("/")
        if self.require(not outside, "unsafe_path") and self.require(name in self.files, "missing_file"):
            return self.files[name]
        return None

    def document(self, data: bytes | None, schema: str, version: str) -> Any:
        """None if it cannot be used."""
        if data is None:
            return None
        try:
            document = json.loads(data)
        except ValueError:
            document = None
        if isinstance(document, dict) and isinstance(document.get("schema"), str):
            self.require(document["schema"] == version, "unsupported_version")
            document["schema"] = version
        return document if self.require(_fits(document, schema)) else None

    def entry(self, entry: Record, split: str) -> Any:
        """Returns the sidecar, if it can be used."""
        payload, text = self.file(entry["file"]), self.file(entry["sidecar"])
        for data, digest in ((payload, entry["sha256"]), (text, entry["sidecar_sha256"])):
            self.require(data is None or sha256(data) == digest, "digest_mismatch")
        sidecar = self.document(text, "token-sidecar", SHARD_SCHEMA)
        if sidecar:
            self.require(sidecar["sha256"] == entry["sha256"], "digest_mismatch")
            self.require(sidecar["split"] == split)
            self.require(all(s["gen_start"] < s["L"] for s in sidecar["sequences"]))
        if payload is not None:
            self.shard(payload, sidecar, split)
        return sidecar

    def shard(self, payload: bytes, sidecar: Record | None, split: str) -> None:
        try:
            tensors = tensorfile.decode(payload)
        except Refusal:
            self.codes.add("corrupt_file")
            return
        metadata = tensorfile.metadata(payload)
        self.require("schema" in metadata and metadata.get("split") == split)
        self.require(metadata.get("schema", SHARD_SCHEMA) == SHARD_SCHEMA, "unsupported_version")
        usable = {
            name: tensors[name]
            for name, dtype in DTYPES.items()
            if self.require(name in tensors, "missing_tensor")
            and self.require(tensors[name].dtype.name == dtype, "dtype_mismatch")
        }
        if sidecar:
            self.contents(usable, sidecar)

    def contents(self, tensors: Mapping[str, Array], sidecar: Record) -> None:
        sequences = sidecar["sequences"]
        index = index_table((s["L"] for s in sequences), (s["gen_start"] for s in sequences), sidecar["W"])
        _, n_tokens, _, _, _, n_rows, _, n_span = index.sum(axis=0)
        shapes = {
            "seq_index": index.shape,
            "tokens": (n_tokens,),
            "taps": (n_rows, sidecar["hidden"] * len(sidecar["tap_layers"])),
            "row_pos": (n_rows,),
            **dict.fromkeys(("top_ids", "top_lp"), (n_span, sidecar["topk"])),
            **dict.fromkeys(("tok_lp", "tok_rank", "resid"), (n_span,)),
        }
        for name, tensor in tensors.items():
            self.require(tensor.shape == shapes[name], "shape_mismatch")
        # A tensor of the wrong shape has the wrong contents too, and a reader may notice either first.
        if "seq_index" in tensors:
            self.require(np.array_equal(tensors["seq_index"], index))
        if "row_pos" in tensors:
            positions = (p for _, length, _, r0, *_ in index for p in range(r0, length))
            self.require(all(a == b for a, b in zip_longest(tensors["row_pos"].tolist(), positions)))
        if "tokens" in tensors:
            for (start, length, *_), sequence in zip(index, sequences, strict=True):
                tokens = tensors["tokens"].reshape(-1)[start : start + length]
                self.require(sha256(tokens.tobytes()) == sequence["tokens_sha256"], "digest_mismatch")


def _fits(document: object, schema: str) -> bool:
    try:
        schemas.validate(document, schema, schema)
    except InputError:
        return False
    return True
