"""The results of digest, diff and reshard, for people."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from rich.filesize import decimal

from shardcheck.compare.name_patterns import Pattern, exactly, folded
from shardcheck.compare.naming import common_prefix
from shardcheck.compare.wording import hint_lines
from shardcheck.layouts.grouping import grouped

_HOLDS = {
    "weights": "model weights",
    "copy": "a second copy of the weights",
    "state": "training state",
    "settings": "no tensors",
}
_STATUS = {"missing": "is only in A", "extra": "is only in B", "different": "differs"}


def digest_lines(document: Mapping[str, Any]) -> Iterator[str]:
    for name, tensor in document["tensors"].items():
        yield f"{tensor['sha256']}  {name}  {_described(tensor)}"
    for name in document.get("not_tensors", ()):
        yield f"not a tensor, so covered only by --json: {name}"
    for name, part in document["parts"].items():
        if part["holds"] != "weights" and part["names"]:
            yield f"{_HOLDS[part['holds']]}, so covered only by --json: {_part(name, part)}"
    yield from (f"not covered: {what}" for what in document.get("not_covered", ()))
    yield f"digest of {_counted(len(document['tensors']), 'tensor')}: {document['digest']}"


def diff_lines(result: Mapping[str, Any]) -> Iterator[str]:
    yield from _degree_lines(result)
    prefix_lines, prefixed = _prefix_lines(result)
    yield from prefix_lines
    for label, side, said in (("missing", "A", {*prefixed.values()}), ("extra", "B", prefixed.keys())):
        patterns = _sorted(folded(name for name in result[label] if name not in said))
        yield from (f"{label:11}{_names(each)}  (only in {side})" for each in patterns)
    casts = {hint["b"] for hint in result["hints"] if hint["kinds"] == ["cast"]}
    # A cast of the whole model must not hide what else went wrong, so that comes first, on lines of its own.
    worse = {name: entry for name, entry in result["different"].items() if name not in casts}
    remark = "; more than a cast" * bool(casts)
    yield from (f"different  {line}{remark}" for line in _difference_lines(worse))
    yield from (
        f"different  {line}" for line in _difference_lines({n: result["different"][n] for n in sorted(casts)})
    )
    yield from (f"tolerated  {line}" for line in _difference_lines(result["tolerated"]))
    yield from (f"different  {line}" for line in _value_lines(result["different_values"]))
    yield from (f"fault      {fault}" for fault in result.get("faults", ()))
    hints = [h for h in result["hints"] if h["kinds"] != ["rename"] or prefixed.get(h["b"]) != h["a"]]
    ranks = {name: len(entry["b"]["shape"]) for name, entry in result["different"].items()}
    yield from (f"hint       {line}" for line in hint_lines(hints, ranks))
    for name, part in result["parts"].items():
        yield f"part       {_part(name, part)} {_STATUS[part['status']]}; it holds {_HOLDS[part['holds']]}"
    yield from (f"note       {line}" for line in _value_lines(result["remarks"]))
    yield from (
        f"skipped    {each.text}  (not a tensor, and only one side has it)"
        for each in _sorted(folded(result["not_compared"]))
    )
    yield from (f"skipped    {what}" for what in result["not_covered"])
    counts = [
        f"{len(result[key])} {key}" for key in ("tolerated", "different", "missing", "extra") if result[key]
    ]
    if result["different_values"]:
        counts.append(f"{_counted(len(result['different_values']), 'other value')} different")
    if result.get("faults"):
        counts.append(_counted(len(result["faults"]), "fault"))
    if alone := sum(part["status"] != "different" for part in result["parts"].values()):
        counts.append(f"{_counted(alone, 'part')} on one side only")
    verdict = "equal" if result["equal"] else "not equal"
    yield f"{verdict}: " + ", ".join([f"{_counted(result['identical'], 'tensor')} identical", *counts])


def reshard_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield from _degree_lines(summary)
    if summary["dry_run"]:
        yield from (f"{decimal(file['size']):>10}  {file['name']}" for file in summary["files"])
    yield from (f"left behind: {what}" for what in summary["left_behind"])
    verb = "would write" if summary["dry_run"] else "wrote"
    what = f"{_counted(summary['tensors'], 'tensor')} in {_counted(summary['fragments'], 'fragment')}"
    size = decimal(sum(file["size"] for file in summary["files"]))
    yield f"{verb} {summary['destination']} ({summary['format']}): {what}, {size}"


def _prefix_lines(result: Mapping[str, Any]) -> tuple[list[str], Mapping[str, str]]:
    """A prefix on many names is one finding. Also the names of B that it covers, each with A's."""
    if not (prefix := common_prefix(result["missing"], result["extra"])):
        return [], {}
    side, partners = "B" if prefix.is_added else "A", prefix.partners
    lines = [
        f"prefix     {len(partners)} names have the extra prefix {prefix.text} in {side};"
        f" --strip-prefix {prefix.text} takes it off"
    ]
    same = {h["b"] for h in result["hints"] if h["kinds"] == ["rename"] and partners.get(h["b"]) == h["a"]}
    if others := [name for name in partners if name not in same]:
        lines.append(f"different  {exactly(others)}: in more than that prefix")
    return lines, partners


def _degree_lines(result: Mapping[str, Any]) -> Iterator[str]:
    for used in result.get("degrees", ()):
        verbs = {"source": "unpacks", "target": "packs"}
        done = " and ".join(f"{verb} at TP {used[side]}" for side, verb in verbs.items() if used[side])
        yield f"{used['statement']}: {used['macro']} {done}"


def _sorted(patterns: Iterable[Pattern]) -> list[Pattern]:
    return sorted(patterns, key=lambda each: each.names[0])


def _names(pattern: Pattern) -> str:
    return pattern.text + f", {len(pattern.names)} tensors" * (len(pattern.names) > 1)


def _folded_by(names: Iterable[str], key: Callable[[str], Hashable]) -> list[Pattern]:
    return _sorted(pattern for alike in grouped(names, key) for pattern in folded(alike))


def _difference_lines(entries: Mapping[str, Any]) -> Iterator[str]:
    def kind(name: str) -> Hashable:
        entry = entries[name]
        # Values that are not finite are not to be lost among the others.
        return _described(entry["a"]), _described(entry["b"]), bool(entry.get("values", {}).get("not_finite"))

    for pattern in _folded_by(entries, kind):
        entry = entries[pattern.names[0]]
        if len(pattern.names) > 1 and "values" in entry:
            entry = entry | {"values": _summed({name: entries[name]["values"] for name in pattern.names})}
        yield f"{_names(pattern)}: {_difference(entry)}"


def _summed(values: Mapping[str, Any]) -> dict[str, Any]:
    ways: dict[str, Callable[[list[Any]], Any]] = {"max_absolute": max, "max_relative": max}
    ways |= dict.fromkeys(("elements", "different", "beyond_tolerance", "not_finite"), sum)
    worst = max(values, key=lambda name: values[name]["max_absolute"])
    total = {key: way([each[key] for each in values.values()]) for key, way in ways.items()}
    return total | ({"worst": worst} if total["max_absolute"] else {})


def _value_lines(pairs: Mapping[str, Any]) -> Iterator[str]:
    for pattern in _folded_by(pairs, lambda name: _values(pairs[name])):
        yield f"{pattern.text}: {_values(pairs[pattern.names[0]])}"


def _difference(entry: Mapping[str, Any]) -> str:
    a, b, values = _described(entry["a"]), _described(entry["b"]), entry.get("values")
    parts = [f"{a} in A, {b} in B"] if a != b else []
    if values:
        parts.append(f"{values['different']} of {_counted(values['elements'], 'element')} differ")
        if values["different"] > values["not_finite"]:
            parts[-1] += f", by at most {values['max_absolute']:.3g} (relative {values['max_relative']:.3g})"
        if values["not_finite"]:
            parts.append(f"{values['not_finite']} of them not finite")
        if 0 < values["beyond_tolerance"] < values["different"]:
            parts.append(f"{values['beyond_tolerance']} beyond the tolerance")
        if first := values.get("first"):
            parts.append(f"first at {first['index']}: {first['a']} and {first['b']}")
        if worst := values.get("worst"):
            parts.append(f"furthest apart in {worst}")
    return "; ".join(parts) or "its bytes differ; a saved digest cannot tell by how much"


def _values(pair: Mapping[str, str | None]) -> str:
    return f"{pair['a'] or 'absent'} in A, {pair['b'] or 'absent'} in B"


def _part(name: str, part: Mapping[str, Any]) -> str:
    files = ", ".join(part["files"][:3]) + ", ..." * (len(part["files"]) > 3)
    return name if files == name else f"{name} ({files})"


def _described(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['dtype']} {tensor['shape']}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
