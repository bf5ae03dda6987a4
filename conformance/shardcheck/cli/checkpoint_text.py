"""The results of digest, diff and reshard, for people."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.filesize import decimal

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
    yield from (f"missing    {name}  (only in A)" for name in result["missing"])
    yield from (f"extra      {name}  (only in B)" for name in result["extra"])
    for label in ("different", "tolerated"):
        yield from (f"{label}  {name}: {_difference(entry)}" for name, entry in result[label].items())
    yield from (f"different  {name}: {_values(each)}" for name, each in result["different_values"].items())
    yield from (f"hint       {_hint(hint)}" for hint in result["hints"])
    for name, part in result["parts"].items():
        yield f"part       {_part(name, part)} {_STATUS[part['status']]}; it holds {_HOLDS[part['holds']]}"
    yield from (f"note       {name}: {_values(each)}" for name, each in result["remarks"].items())
    yield from (
        f"skipped    {name}  (not a tensor, and only one side has it)" for name in result["not_compared"]
    )
    yield from (f"skipped    {what}" for what in result["not_covered"])
    counts = [
        f"{len(result[key])} {key}" for key in ("tolerated", "different", "missing", "extra") if result[key]
    ]
    if result["different_values"]:
        counts.append(f"{_counted(len(result['different_values']), 'other value')} different")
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


def _degree_lines(result: Mapping[str, Any]) -> Iterator[str]:
    for used in result.get("degrees", ()):
        verbs = {"source": "unpacks", "target": "packs"}
        done = " and ".join(f"{verb} at TP {used[side]}" for side, verb in verbs.items() if used[side])
        yield f"{used['statement']}: {used['macro']} {done}"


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
    return "; ".join(parts) or "its bytes differ; a saved digest cannot tell by how much"


def _values(pair: Mapping[str, str | None]) -> str:
    return f"{pair['a'] or 'absent'} in A, {pair['b'] or 'absent'} in B"


def _part(name: str, part: Mapping[str, Any]) -> str:
    files = ", ".join(part["files"][:3]) + ", ..." * (len(part["files"]) > 3)
    return name if files == name else f"{name} ({files})"


def _hint(hint: Mapping[str, Any]) -> str:
    words = {
        "rename": "renamed",
        "transpose": f"transposed (axes {hint.get('permutation')})",
        "cast": "cast to another dtype",
        "reshape": "reshaped: the bytes are the same",
        "reinterpret": "read as another dtype: the bytes are the same",
    }
    return f"B's {hint['b']} is A's {hint['a']}, {' and '.join(words[kind] for kind in hint['kinds'])}"


def _described(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['dtype']} {tensor['shape']}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
