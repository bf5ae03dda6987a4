"""The ways to break a folder of token shards.

`file` is a file's `name` in the recipe; the manifest's first when absent. Damage leaves the listed hashes
stale. Every other defect is the writer's: the hashes are made afresh, so that only its own rule shows it.
A kind's docstring is its row in docs/reference/token-blocks.md.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from shardcheck.authoring.defect_kinds import Kinds
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.tokens.storing import COLUMNS, MANIFEST_FILE, index_table, sha256
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion
from shardcheck.corpus.case import format_json
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import NUMPY, Array, DType

defect = Kinds()

Part = Literal["file", "sidecar"]
Step = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
Value = str | int | list[str | int] | None


@defect("integrity")
def flip_bit(draft: Draft, tensor: str = "taps", file: str = "") -> None:
    """Flip a bit of a tensor, and renew no hash."""
    name = _path(draft, file, "file")
    tensors = tensorfile.decode(draft.files[name])
    stored = tensors[_known(tensor, tensors, "tensor")] = tensors[tensor].copy()
    stored.reshape(-1).view("uint8")[0] ^= 1
    draft.files[name] = tensorfile.encode(tensors, tensorfile.metadata(draft.files[name]))


@defect("integrity")
def truncate(draft: Draft, rehash: bool = False, file: str = "") -> None:
    """Drop the shard's last byte. Only `rehash` renews its hashes."""
    name = _path(draft, file, "file")
    draft.files[name] = draft.files[name][:-1]
    if rehash:
        _rehash_shard(draft, file)


@defect("integrity")
def delete(draft: Draft, part: Literal["file", "sidecar", "manifest"] = "file", file: str = "") -> None:
    """Delete the `file`, the `sidecar` or the `manifest`."""
    del draft.files[MANIFEST_FILE if part == "manifest" else _path(draft, file, part)]


@defect("integrity")
def edit_sidecar(draft: Draft, key: str, value: Value = None, file: str = "") -> None:
    """Change a field of the sidecar, and renew no hash."""
    with _json(draft, _path(draft, file, "sidecar")) as sidecar:
        _set(sidecar, key, value)


@defect("integrity")
def replace_sidecar(draft: Draft, text: str = "{}", rehash: bool = False, file: str = "") -> None:
    """Put text in the sidecar's place. Only `rehash` renews its hash."""
    draft.files[_path(draft, file, "sidecar")] = text.encode()
    if rehash:
        _rehash_sidecar(draft, file)


@defect("integrity")
def wrong_hash(draft: Draft, of: Literal["manifest", "sidecar", "tokens"], file: str = "") -> None:
    """Spoil the shard's hash in the `manifest` or the `sidecar`, or that of its last sequence's `tokens`."""
    if of == "manifest":
        with _json(draft, MANIFEST_FILE) as manifest:
            _entry(manifest, file)["sha256"] = sha256(b"")
    else:
        sidecar_field(draft, "sha256" if of == "sidecar" else "sequences.-1.tokens_sha256", sha256(b""), file)


@defect("integrity")
def escape(draft: Draft, part: Part = "file", file: str = "") -> None:
    """Move the `file` or the `sidecar` to the folder's parent, and list it there."""
    name = _path(draft, file, part)
    draft.stage[name] = "outside"
    with _json(draft, MANIFEST_FILE) as manifest:
        _entry(manifest, file)[part] = "../" + name.rpartition("/")[2]


@defect("structure")
def request_field(draft: Draft, key: str, value: Value = None) -> None:
    """Change a field of the request."""
    _set(draft.request, key, value)


@defect("structure")
def manifest_field(draft: Draft, key: str, value: Value = None) -> None:
    """Change a field of the manifest."""
    with _json(draft, MANIFEST_FILE) as manifest:
        _set(manifest, key, value)


@defect("structure")
def sidecar_field(draft: Draft, key: str, value: Value = None, file: str = "") -> None:
    """Change a field of the sidecar."""
    edit_sidecar(draft, key, value, file)
    _rehash_sidecar(draft, file)


@defect("structure")
def metadata_field(draft: Draft, key: str, value: str | None = None, file: str = "") -> None:
    """Change a field of the shard's metadata."""
    with _shard(draft, file) as (_, metadata):
        _set(metadata, key, value)


@defect("structure")
def claim_split(draft: Draft, split: str, file: str = "") -> None:
    """Make the shard and its sidecar name another split than the manifest does."""
    metadata_field(draft, "split", split, file)
    sidecar_field(draft, "split", split, file)


@defect("structure")
def list_twice(draft: Draft, file: str = "") -> None:
    """List the shard twice in the manifest."""
    with _json(draft, MANIFEST_FILE) as manifest:
        entry = _entry(manifest, file)
        next(s["files"] for s in manifest["splits"].values() if entry in s["files"]).append(entry)


@defect("structure")
def shift_index(draft: Draft, column: str, by: Step = 1, file: str = "") -> None:
    """Add to a column of the last row of `seq_index`."""
    with _shard(draft, file) as (tensors, _):
        tensors["seq_index"][-1, COLUMNS.index(_known(column, COLUMNS, "column"))] += by


@defect("structure")
def move_gen_start(draft: Draft, to: Literal["zero", "length"], file: str = "") -> None:
    """Move the last sequence's `gen_start` to `zero` or its `length`. The index and the tensors follow."""
    with _json(draft, _path(draft, file, "sidecar")) as sidecar:
        sequences = sidecar["sequences"]
        sequences[-1]["gen_start"] = 0 if to == "zero" else sequences[-1]["L"]
    index = index_table((s["L"] for s in sequences), (s["gen_start"] for s in sequences), sidecar["W"])
    positions = np.concatenate([np.arange(r0, length, dtype=np.int32) for _, length, _, r0, *_ in index])
    spans = index[:, COLUMNS.index("n_span")].sum()
    rows = {
        "taps": len(positions),
        **dict.fromkeys(("top_ids", "top_lp", "tok_lp", "tok_rank", "resid"), spans),
    }
    with _shard(draft, file) as (tensors, _):
        tensors |= {"seq_index": index, "row_pos": positions}
        tensors |= {name: np.resize(tensors[name], (n, *tensors[name].shape[1:])) for name, n in rows.items()}


@defect("structure")
def swap_row_pos(draft: Draft, file: str = "") -> None:
    """Swap the two values before the last in `row_pos`, so that a look at its ends does not show it."""
    with _shard(draft, file) as (tensors, _):
        tensors["row_pos"][-3:-1] = tensors["row_pos"][-3:-1][::-1]


@defect("structure")
def drop_tensor(draft: Draft, tensor: str, file: str = "") -> None:
    """Leave a tensor out."""
    with _shard(draft, file) as (tensors, _):
        del tensors[_known(tensor, tensors, "tensor")]


@defect("structure")
def drop_row(draft: Draft, tensor: str, file: str = "") -> None:
    """Drop a tensor's last row."""
    with _shard(draft, file) as (tensors, _):
        tensors[tensor] = tensors[_known(tensor, tensors, "tensor")][:-1]


@defect("structure")
def cast_tensor(draft: Draft, tensor: str, dtype: DType, file: str = "") -> None:
    """Cast a tensor."""
    with _shard(draft, file) as (tensors, _):
        tensors[tensor] = tensors[_known(tensor, tensors, "tensor")].astype(NUMPY[dtype])


def _set(document: Any, key: str, value: Value) -> None:
    """`key` is a dotted path, with numbers for list items. No value removes it."""
    *parents, last = key.split(".")
    try:
        for step in parents:
            document = document[int(step) if isinstance(document, list) else step]
        place = int(last) if isinstance(document, list) else last
        if value is None:
            del document[place]
        else:
            document[place] = value
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"key: the document has no {key!r}") from error


def _known(name: str, names: Iterable[str], key: str) -> str:
    if name not in names:
        raise InputError(f"{key}: unknown {name!r}{suggestion(name, names) or f'; use {list(names)}'}")
    return name


def _entry(manifest: Any, file: str) -> Any:
    entries = {
        entry["file"].removesuffix(".safetensors"): entry
        for split in manifest["splits"].values()
        for entry in split["files"]
    }
    return entries[_known(file, entries, "file") if file else next(iter(entries))]


def _path(draft: Draft, file: str, part: Part) -> str:
    return str(_entry(json.loads(draft.files[MANIFEST_FILE]), file)[part])


@contextmanager
def _json(draft: Draft, name: str) -> Iterator[Any]:
    document = json.loads(draft.files[name])
    yield document
    draft.files[name] = format_json(document)


@contextmanager
def _shard(draft: Draft, file: str) -> Iterator[tuple[dict[str, Array], dict[str, str]]]:
    name = _path(draft, file, "file")
    tensors = {key: array.copy() for key, array in tensorfile.decode(draft.files[name]).items()}
    metadata = tensorfile.metadata(draft.files[name])
    yield tensors, metadata
    draft.files[name] = tensorfile.encode(tensors, metadata)
    _rehash_shard(draft, file)


def _rehash_shard(draft: Draft, file: str) -> None:
    with _json(draft, MANIFEST_FILE) as manifest:
        entry = _entry(manifest, file)
        entry["sha256"] = sha256(draft.files[entry["file"]])
    sidecar_field(draft, "sha256", entry["sha256"], file)


def _rehash_sidecar(draft: Draft, file: str) -> None:
    with _json(draft, MANIFEST_FILE) as manifest:
        entry = _entry(manifest, file)
        entry["sidecar_sha256"] = sha256(draft.files[entry["sidecar"]])
