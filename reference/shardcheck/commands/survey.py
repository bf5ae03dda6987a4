"""Every part of a checkpoint as tables of names: the document of schemas/digest.schema.json."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.files.values import value_texts
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.contract.errors import InputError
from shardcheck.opening.parts.discovery import Part, Parts
from shardcheck.opening.parts.settings import shortened

TENSOR_TABLES = ("tensors", "other_tensors")
TABLES = (*TENSOR_TABLES, "values", "remarks")
# Where a Trainer wrote, which differs between any two runs, and how DeepSpeed shares out its work.
_REMARK = re.compile(
    r"(.*/)?(training_args/(output_dir|logging_dir|run_name)|optimizer/.*\.zero_optimization\..*)"
)


def survey(parts: Parts, origin: str | Path, main: Mapping[str, Output] | None = None) -> dict[str, Any]:
    """A tensor's entry is still its checkpoint and its `Output`. `main` replaces the main part's tensors."""
    document: dict[str, Any] = {"version": 1, **{table: {} for table in TABLES}, "parts": {}}
    document["not_tensors"] = []
    document["not_covered"] = [*(f"{name}, which is ignored" for name in parts.ignored), *parts.unread]
    document["from_pretrained"] = {_text(prefix): _text(fault) for prefix, fault in parts.loading.items()}
    seen = set()
    for part in parts.found:
        names, prefix = [], _text(part.prefix)
        for table, entries in _tables(part, None if part.name else main).items():
            for key, entry in entries.items():
                names.append(name := prefix + key if key else _text(part.name))
                if name in seen:
                    raise InputError(f"{origin}: {part.files[0]} and another part both hold {name!r}")
                seen.add(name)
                document[table][name] = entry
        if part.name:
            files = list(map(_text, part.files))
            document["parts"][_text(part.name)] = {"holds": part.holds, "files": files, "names": names}
            if part.settings and part.settings.config:
                document["parts"][_text(part.name)]["config"] = part.settings.config
        for each in part.checkpoints:
            document["not_tensors"] += [] if part.name else sorted(each.extras.entries)
            where = f" (in {part.name})" * bool(part.name)
            document["not_covered"] += [phrase + where for phrase in each.extras.left_behind]
    document["not_covered"] = list(map(_text, document["not_covered"]))
    return document


def selected(document: Mapping[str, Any], selection: Selection, origin: str | Path) -> dict[str, Any]:
    """The same, with what the options leave, under its new name. It may also be a saved digest."""
    parts = document.get("parts", {})
    files = {key: selection.mentioned(part["files"]) for key, part in parts.items()}
    owners = {name: (key, files[key]) for key, part in parts.items() for name in part["names"]}
    names = {name for table in TABLES for name in document.get(table, ())}
    lacked = selection.lacked(names)

    def keeps(name: str) -> bool:
        if name in owners:
            return selection.keeps(name, [owners[name][0]], owners[name][1])
        return selection.keeps(name, [prefix + name for prefix in lacked])

    new = selection.new_names(filter(keeps, sorted(names.union(document.get("not_tensors", ())))), origin)
    result = dict(document)
    for table in TABLES:
        result[table] = {new[name]: each for name, each in document.get(table, {}).items() if name in new}
    result["not_tensors"] = [new[name] for name in document.get("not_tensors", ()) if name in new]
    if left_out := len(names - new.keys()):
        result["not_covered"] = [
            *document.get("not_covered", ()),
            f"{left_out} of {len(names)} names, by choice",
        ]
    if parts:
        result["parts"] = {
            key: part | {"names": [new[name] for name in part["names"] if name in new]}
            for key, part in parts.items()
        }
    return result


def check_chosen(selection: Selection, *documents: Mapping[str, Any]) -> None:
    """Nothing equals nothing, but that is no answer."""
    selection.check_used()
    if selection.ignore and not any(
        each[table] for each in documents for table in (*TENSOR_TABLES, "values")
    ):
        raise InputError("--ignore: leaves nothing")


def _tables(part: Part, instead: Mapping[str, Output] | None) -> dict[str, dict[str, Any]]:
    tensors: dict[str, tuple[Checkpoint, Output]] = {}
    values, remarks = map(dict, part.settings[:2] if part.settings else ({}, {}))
    for each in part.checkpoints:
        wholes = {name: each.whole(name) for name in each.tensors} if instead is None else instead
        # These stand for the tensors of all its checkpoints.
        instead = instead and {}
        for name in wholes.keys() & tensors.keys():
            raise InputError(f"{each.source.path}: another file of that save holds {name!r} too")
        tensors |= {name: (each, whole) for name, whole in wholes.items()}
        values |= value_texts(each.extras)
        metadata = each.extras.header_metadata.items()
        values |= {f"metadata:{key}": shortened(repr(text)) for key, text in metadata if key != "format"}
    remarks |= {key: values.pop(key) for key in list(values) if _REMARK.fullmatch(part.prefix + key)}
    table = "tensors" if part.holds == "weights" else "other_tensors"
    return {table: tensors, "values": values, "remarks": remarks}


def _text(name: str) -> str:
    """A file's name need not be UTF-8, and JSON's text must be."""
    return os.fsencode(name).decode(errors="backslashreplace")
