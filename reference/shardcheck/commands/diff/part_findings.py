"""Comparing what is not a tensor's bytes: which parts each side has, and their values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from shardcheck.commands.survey import TABLES

Document: TypeAlias = Mapping[str, Any]

_TOP_KEY = re.compile("[.@]")
_NAMED = 3


def without(document: Document, keys: set[str]) -> dict[str, Any]:
    """The same, less these parts, which hold no tensors."""
    parts = document.get("parts", {})
    gone = {name for key in keys & parts.keys() for name in parts[key]["names"]}
    tables = {t: {n: each for n, each in document[t].items() if n not in gone} for t in ("values", "remarks")}
    return {**document, **tables, "parts": {key: part for key, part in parts.items() if key not in keys}}


def lone_parts(mine: Document, other: Document) -> dict[str, Any]:
    """Those that only `mine` has, under any name."""
    theirs = {name for table in TABLES for name in other[table]}
    return {
        key: part
        for key, part in mine.get("parts", {}).items()
        if key not in other.get("parts", {}) and part["names"] and theirs.isdisjoint(part["names"])
    }


def excused(lone: Mapping[str, Any]) -> set[str]:
    """The names in those of these parts that hold no model weights."""
    return {
        name for part in lone.values() if part["holds"] in ("state", "settings") for name in part["names"]
    }


class Values(NamedTuple):
    different: dict[str, Any]
    # Differences that do not count.
    remarks: dict[str, Any]
    unmatched: list[str]
    not_covered: list[str]

    @classmethod
    def compared(cls, a: Document, b: Document, excused: set[str]) -> "Values":
        different, remarks = (_unequal(a[table], b[table], excused) for table in ("values", "remarks"))
        unmatched = sorted({*_unmatched(a, b), *_unmatched(b, a)} - excused)
        for name in unmatched:
            del different[name]
        not_covered = [
            f"{side}: {what}" for side, each in (("A", a), ("B", b)) for what in each.get("not_covered", ())
        ]
        return cls(different, remarks, unmatched, not_covered)

    @classmethod
    def of_main_weights(cls, a: Document, b: Document) -> "Values":
        cause = "all but the main weights, which are all that a digest without `parts` holds"
        return cls({}, {}, sorted({*a["not_tensors"], *b["not_tensors"]}), [cause])


def describe_parts(a: Document, b: Document, lone: list[dict[str, Any]], unequal: set[str]) -> dict[str, Any]:
    """The `parts` of schemas/diff.schema.json."""
    found: dict[str, Any] = {}
    for document, only, status in zip((a, b), lone, ("missing", "extra"), strict=True):
        for key, part in document.get("parts", {}).items():
            if key in only or not unequal.isdisjoint(part["names"]):
                files = sorted({*part["files"], *found.get(key, {}).get("files", ())})
                found[key] = {
                    "status": status if key in only else "different",
                    "holds": part["holds"],
                    "files": files,
                }
    return dict(sorted(found.items()))


def unchecked(documents: Sequence[Document], lone: Sequence[Mapping[str, Any]], values: Values) -> list[str]:
    """A short phrase for each kind of thing that was not compared."""
    phrases = []
    for side, document, only in zip("AB", documents, lone, strict=True):
        counted = excused(only) & {*document["other_tensors"], *document["values"]}
        if names := [key for key, part in only.items() if not counted.isdisjoint(part["names"])]:
            phrases.append(f"{some(names)} (only in {side})")
    if values.unmatched:
        phrases.append(f"values beside the weights ({some(values.unmatched)})")
    if any(name.endswith("/base_model_name_or_path") for name in values.remarks):
        phrases.append("the base models that the adapters name")
    # Each is a name, and then a clause that says why.
    skipped = [re.sub(r"^[AB]: |, (which|an?) .*", "", what) for what in values.not_covered]
    return phrases + [some(list(dict.fromkeys(skipped)))] * bool(skipped)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def _unequal(a: Mapping[str, str], b: Mapping[str, str], excused: set[str]) -> dict[str, Any]:
    names = sorted((a.keys() | b.keys()) - excused)
    return {name: {"a": a.get(name), "b": b.get(name)} for name in names if a.get(name) != b.get(name)}


def _unmatched(mine: Document, other: Document) -> Iterator[str]:
    """Values beside the weights under a top-level key that the other side lacks, as its format may have to.

    A key that only one side's config, optimizer or scheduler has is a difference.
    """
    strict = excused(mine.get("parts", {}))
    keys = {_TOP_KEY.split(name)[0] for name in other["values"]}
    return (name for name in mine["values"] if name not in strict and _TOP_KEY.split(name)[0] not in keys)
