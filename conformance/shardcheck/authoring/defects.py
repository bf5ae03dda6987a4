"""Changes to a request and its files. `audit` decides which codes, if any, a change earns.

Each kind is a function here, and its keyword arguments are the keys that a recipe gives.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np

from shardcheck.authoring import oracle, values
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.kinds import Kinds
from shardcheck.authoring.storing import file_entry
from shardcheck.contract import tensorfile
from shardcheck.contract.boxes import Box
from shardcheck.contract.digests import digest_array
from shardcheck.contract.dtypes import NUMPY, Array, DType
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion

defect = Kinds()


@defect("structure")
def edit_request(draft: Draft, set: dict[str, Any] | None = None, remove: tuple[str, ...] = ()) -> None:
    """Set or remove top-level fields."""
    _edit(draft.request, set or {}, (), remove)


@defect("structure")
def edit_fragment(
    draft: Draft,
    fragment: str,
    set: dict[str, Any] | None = None,
    null: tuple[str, ...] = (),
    remove: tuple[str, ...] = (),
) -> None:
    """Change the records of the matching fragments, and not their payloads."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        _edit(record, set or {}, null, remove)


@defect("structure")
def edit_target(
    draft: Draft, target: str, set: dict[str, Any] | None = None, remove: tuple[str, ...] = ()
) -> None:
    """Change the matching targets."""
    for record in _matching(draft, "targets", "payload_key", target):
        _edit(record, set or {}, (), remove)


@defect("integrity")
def edit_file_entry(draft: Draft, file: str, set: dict[str, Any]) -> None:
    """Change what `files` says of a file."""
    for record in _matching(draft, "files", "name", file):
        _edit(record, set, (), ())


@defect("structure")
def drop_fragment(draft: Draft, fragment: str) -> None:
    """Remove the matching fragments, and whatever only they used. `*@1` drops all of rank 1."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        draft.request["fragments"].remove(record)
        neighbours = [f for f in draft.request["fragments"] if f["payload_file"] == record["payload_file"]]
        if not neighbours:
            unlist_file(draft, record["payload_file"])
            del draft.files[record["payload_file"]]
        elif all(other["payload_key"] != record["payload_key"] for other in neighbours):
            with _payloads(draft, record["payload_file"]) as payloads:
                del payloads[record["payload_key"]]


@defect("structure")
def duplicate_fragment(draft: Draft, fragment: str, set: dict[str, Any] | None = None) -> None:
    """List the matching fragments again under new ids, with `set` applied to the copies."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        again = copy.deepcopy(record) | {"fragment_id": record["fragment_id"] + "+"}
        _edit(again, set or {}, (), ())
        draft.request["fragments"].append(again)


@defect("structure")
def list_file_twice(draft: Draft, file: str) -> None:
    """Repeat a file's entry in `files`."""
    draft.request["files"] += map(dict, _matching(draft, "files", "name", file))


@defect("integrity")
def alter_digest(draft: Draft, file: str | None = None, fragment: str | None = None) -> None:
    """Change the last digit of a file's listed hash, or of a fragment's digest."""
    if file is not None and fragment is None:
        records, key = _matching(draft, "files", "name", file), "sha256"
    elif fragment is not None and file is None:
        records, key = _matching(draft, "fragments", "fragment_id", fragment), "fragment_digest"
    else:
        raise InputError("needs either 'file' or 'fragment'")
    for record in records:
        if not record[key]:
            raise InputError(f"the {key} is null")
        record[key] = record[key][:-1] + ("1" if record[key].endswith("0") else "0")


@defect("structure")
def rename_payload(draft: Draft, fragment: str, to: str) -> None:
    """Store the fragments' payloads under another key, and say so in every record that uses them."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        file, key = record["payload_file"], record["payload_key"]
        with _payloads(draft, file) as payloads:
            if to in payloads or to == "__metadata__":
                raise InputError(f"the key {to!r} is taken in {file!r}")
            payloads[to] = payloads.pop(key)
        for user in draft.request["fragments"]:
            if (user["payload_file"], user["payload_key"]) == (file, key):
                user["payload_key"] = to


@defect("integrity")
def set_metadata(draft: Draft, file: str, metadata: dict[str, str], reseal: bool = True) -> None:
    """Give a file's header a `__metadata__` entry."""
    _write(draft, file, tensorfile.encode(tensorfile.decode(_file(draft, file)), metadata), reseal)


@defect("structure")
def rebox(
    draft: Draft,
    fragment: str,
    offset: list[int] | None = None,
    extent: list[int] | None = None,
    flat_range: list[int] | None = None,
) -> None:
    """Give fragments another box, with a payload that fits it and agrees with the tensor where they meet."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        whole = _whole(draft, record)
        changes = {"element_offset": offset, "element_extent": extent, "flat_range": flat_range}
        record.update({key: value for key, value in changes.items() if value is not None})
        box = [record["element_offset"], record["element_extent"]]
        if any(len(sizes) != whole.ndim or min(sizes, default=0) < 0 for sizes in box):
            raise InputError(f"offset and extent need {whole.ndim} sizes each")
        room = values.padding(tuple(np.maximum(whole.shape, np.add(*box)).astype(int)), record["dtype"])
        room[Box.whole(whole.shape).selector] = whole
        piece = oracle.cut(room, record)
        if flat := record.get("flat_range"):
            piece = np.concatenate(
                [piece, values.padding((max(flat[1] - flat[0] - piece.size, 0),), record["dtype"])]
            )
        zeros = [0] * piece.ndim
        record["padding"] = {"before": zeros, "after": zeros, "semantic": "none"}
        record |= {"local_shape": list(piece.shape), "fragment_digest": digest_array(piece)}
        record["payload_key"] = record["fragment_id"]
        with _payloads(draft, record["payload_file"]) as payloads:
            payloads[record["payload_key"]] = piece
            for unused in payloads.keys() - {
                f["payload_key"]
                for f in draft.request["fragments"]
                if f["payload_file"] == record["payload_file"]
            }:
                del payloads[unused]


@defect("structure")
def drop_payload(draft: Draft, fragment: str) -> None:
    """Leave the fragments' payloads out of files that are otherwise sound."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        with _payloads(draft, record["payload_file"]) as payloads:
            payloads.pop(record["payload_key"], None)


@defect("structure")
def reshape_payload(draft: Draft, fragment: str, shape: list[int]) -> None:
    """Store the same bytes, repeated or cut to fit, under another shape."""
    if min(shape, default=0) < 0:
        raise InputError("shape: sizes cannot be negative")
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        with _payloads(draft, record["payload_file"]) as payloads:
            payloads[record["payload_key"]] = np.resize(payloads[record["payload_key"]], shape)


@defect("structure")
def retype_payload(draft: Draft, fragment: str, dtype: DType, declare: bool = False) -> None:
    """Store the same bytes as another dtype, or cast if its size differs. `declare` updates the record."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        with _payloads(draft, record["payload_file"]) as payloads:
            old = payloads[record["payload_key"]]
            new = (
                old.view(NUMPY[dtype]) if old.itemsize == NUMPY[dtype].itemsize else old.astype(NUMPY[dtype])
            )
            payloads[record["payload_key"]] = new
        if declare:
            record |= {"dtype": dtype, "fragment_digest": digest_array(oracle.content(new, record))}


@defect("integrity")
def flip_bit(
    draft: Draft,
    fragment: str,
    element: int = 0,
    bit: int = 0,
    reseal: Literal["nothing", "file", "all"] = "nothing",
) -> None:
    """Flip a bit of a payload; `element` counts padding too. `reseal` says which hashes are renewed."""
    for record in _matching(draft, "fragments", "fragment_id", fragment):
        with _payloads(draft, record["payload_file"], reseal != "nothing") as payloads:
            payload = payloads[record["payload_key"]] = payloads[record["payload_key"]].copy()
            if not (-payload.size <= element < payload.size and 0 <= bit < 8 * payload.itemsize):
                raise InputError(f"the payload has {payload.size} elements of {8 * payload.itemsize} bits")
            payload.reshape(-1).view(np.uint8)[element * payload.itemsize + bit // 8] ^= 1 << bit % 8
        if reseal == "all" and record["fragment_digest"]:
            record["fragment_digest"] = digest_array(oracle.content(payload, record))


@defect("integrity")
def truncate_file(draft: Draft, file: str, keep: int = -1, reseal: bool = False) -> None:
    """Keep only this many bytes; if negative, drop that many from the end."""
    _write(draft, file, _file(draft, file)[:keep], reseal)


@defect("integrity")
def extend_file(draft: Draft, file: str, reseal: bool = False) -> None:
    """Add bytes at the end."""
    _write(draft, file, _file(draft, file) + bytes(8), reseal)


@defect("integrity")
def overwrite_bytes(draft: Draft, file: str, at: int, text: str, reseal: bool = False) -> None:
    """Write text over a file's bytes. The header's length is at 0 and the header at 8."""
    data, new = _file(draft, file), text.encode()
    _write(draft, file, data[:at] + new + data[at:][len(new) :], reseal)


@defect("integrity")
def swap_files(draft: Draft, file: str, other: str, reseal: bool = False) -> None:
    """Exchange the contents of two files."""
    first, second = _file(draft, file), _file(draft, other)
    _write(draft, file, second, reseal)
    _write(draft, other, first, reseal)


@defect("integrity")
def missing_file(draft: Draft, file: str) -> None:
    """Delete a file that is listed."""
    _file(draft, file)
    del draft.files[file]


@defect("integrity")
def unlist_file(draft: Draft, file: str) -> None:
    """Leave a file out of `files`."""
    for record in _matching(draft, "files", "name", file):
        draft.request["files"].remove(record)


@defect("integrity")
def extra_file(draft: Draft, file: str, copy_of: str, listed: bool = False) -> None:
    """Add a file that no fragment uses."""
    _check_new_name(draft, file)
    draft.files[file] = _file(draft, copy_of)
    if listed:
        draft.request["files"].append(file_entry(file, draft.files[file]))


@defect("integrity")
def special_file(draft: Draft, file: str, become: Literal["symlink", "fifo", "directory"]) -> None:
    """Stage something else in a file's place. A link leads to the right bytes."""
    _file(draft, file)
    draft.stage[file] = become


@defect("structure")
def rename_file(draft: Draft, file: str, to: str) -> None:
    """Rename a file everywhere. It is really there if `to` is a subfolder, or `../` and its old name."""
    data = _file(draft, file)
    if to == f"../{file}":
        draft.stage[file] = "outside"
    else:
        del draft.files[file]
        if _is_plain_path(to):
            _check_new_name(draft, to)
            draft.files[to] = data
    for records, key in (("files", "name"), ("fragments", "payload_file")):
        for record in draft.request[records]:
            record[key] = to if record[key] == file else record[key]


def _matching(draft: Draft, records: str, key: str, pattern: str) -> list[dict[str, Any]]:
    found = [r for r in draft.request[records] if r[key] == pattern or fnmatchcase(r[key], pattern)]
    if not found:
        hint = suggestion(pattern, (record[key] for record in draft.request[records]))
        raise InputError(f"no {key} in {records} matches {pattern!r}{hint}")
    return found


def _edit(
    record: dict[str, Any], changes: Mapping[str, Any], null: tuple[str, ...], remove: tuple[str, ...]
) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(record.get(key), dict):
            _edit(record[key], value, (), ())
        else:
            record[key] = copy.deepcopy(value)
    for path in null + remove:
        parent, _, key = path.rpartition(".")
        table = record.get(parent, {}) if parent else record
        if not isinstance(table, dict) or key not in table:
            raise InputError(f"there is no field {path!r}{suggestion(path, record)}")
        if path in null:
            table[key] = None
        else:
            del table[key]


def _file(draft: Draft, name: str) -> bytes:
    if name not in draft.files:
        raise InputError(f"there is no file {name!r}{suggestion(name, draft.files)}")
    return draft.files[name]


def _is_plain_path(name: str) -> bool:
    return "\\" not in name and "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def _check_new_name(draft: Draft, name: str) -> None:
    if not _is_plain_path(name) or name in (*draft.files, "request.json"):
        raise InputError(f"{name!r} is taken, or is not a plain path inside the case")


def _write(draft: Draft, name: str, data: bytes, reseal: bool) -> None:
    draft.files[name] = data
    for entry in draft.request["files"]:
        if reseal and entry["name"] == name:
            entry.update(file_entry(name, data))


@contextmanager
def _payloads(draft: Draft, name: str, reseal: bool = True) -> Iterator[dict[str, Array]]:
    payloads = tensorfile.decode(_file(draft, name))
    yield payloads
    _write(draft, name, tensorfile.encode(payloads), reseal)


def _whole(draft: Draft, fragment: Mapping[str, Any]) -> Array:
    """The tensor that a fragment belongs to, from the payloads as they stand."""
    whole = values.padding(tuple(fragment["global_shape"]), fragment["dtype"])
    positions = np.arange(whole.size).reshape(whole.shape)
    for sibling in draft.request["fragments"]:
        if sibling["logical_tensor_id"] == fragment["logical_tensor_id"]:
            held = oracle.content(
                tensorfile.decode(draft.files[sibling["payload_file"]])[sibling["payload_key"]], sibling
            )
            places = oracle.cut(positions, sibling)
            if places.shape == held.shape:
                whole.reshape(-1)[places.reshape(-1)] = held.reshape(-1)
    return whole
