"""What the kinds have in common: finding records, and rewriting files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from shardcheck.authoring.defect_kinds import Kinds
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.storing import file_entry
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array

defect = Kinds()


def matching(draft: Draft, records: str, key: str, pattern: str) -> list[dict[str, Any]]:
    found = [r for r in draft.request[records] if r[key] == pattern or fnmatchcase(r[key], pattern)]
    if not found:
        names = list(dict.fromkeys(record[key] for record in draft.request[records]))
        shown = names if len(names) <= 8 else [*names[:8], "..."]
        hint = suggestion(pattern, names) or f"; there are {', '.join(shown)}"
        raise InputError(f"no {key} in {records} matches {pattern!r}{hint}")
    return found


def edit(
    record: dict[str, Any], changes: Mapping[str, Any], null: tuple[str, ...], remove: tuple[str, ...]
) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(record.get(key), dict):
            edit(record[key], value, (), ())
        else:
            record[key] = _as_json(key, value)
    for path in null + remove:
        parent, _, key = path.rpartition(".")
        table = record.get(parent, {}) if parent else record
        if not isinstance(table, dict) or key not in table:
            raise InputError(f"there is no field {path!r}{suggestion(path, record)}")
        if path in null:
            table[key] = None
        else:
            del table[key]


def _as_json(key: str, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"set.{key}: JSON cannot hold dates, times, nan or inf") from error


def file_bytes(draft: Draft, name: str) -> bytes:
    if name not in draft.files:
        raise InputError(f"there is no file {name!r}{suggestion(name, draft.files)}")
    return draft.files[name]


def write(draft: Draft, name: str, data: bytes, reseal: bool) -> None:
    draft.files[name] = data
    for entry in draft.request["files"]:
        if reseal and entry["name"] == name:
            entry.update(file_entry(name, data))


@contextmanager
def open_payloads(draft: Draft, name: str, reseal: bool = True) -> Iterator[dict[str, Array]]:
    payloads = tensorfile.decode(file_bytes(draft, name))
    yield payloads
    write(draft, name, tensorfile.encode(payloads), reseal)
