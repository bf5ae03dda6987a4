"""The hints of a diff, as sentences."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from shardcheck.cli.name_patterns import folded_pairs

_MOST_RANGES = 4
_WORDS = {
    "rename": "renamed",
    "copy": "copied",
    "transpose": "transposed (axes {permutation})",
    "cast": "cast to another dtype",
    "reshape": "reshaped: the bytes are the same",
    "reinterpret": "read as another dtype: the bytes are the same",
    "factor": "multiplied by {value}",
    "offset": "with {value} added",
    "pad": "padded with {padding}",
    "trim": "less its padding of {padding}",
    "swap_halves": "with the two halves of its {noun} swapped",
    "interleave": "with the two halves of every {group} {noun} interleaved",
    "deinterleave": "with every {group} {noun} split into the even and the odd ones",
    "permute": "with {slices} of its {noun} in another order",
    "repeat": "with {slices} of its {noun} replaced by copies of others",
    "zero_slices": "with {slices} of its {noun} zeroed",
}


def hint_lines(result: Mapping[str, Any]) -> list[str]:
    """Hints that differ only in their names share a line."""
    alike = defaultdict(list)
    for hint in result["hints"]:
        alike[_sentence(hint, result["different"].get(hint["b"]))].append((hint["b"], hint["a"]))
    lines = [
        (b.names[0], sentence.format(a=a, b=b.text))
        for sentence, pairs in alike.items()
        for b, a in folded_pairs(pairs)
    ]
    return [line for _, line in sorted(lines)]


def _sentence(hint: Mapping[str, Any], entry: Mapping[str, Any] | None) -> str:
    """With fields for the names `a` and `b`."""
    if hint["kinds"] == ["zeros"]:
        return f"{hint['side'].upper()}'s {{b}} is all zeros"
    if hint["kinds"] == ["fill"]:
        return f"B's {{b}} is {hint['value']} throughout"
    fields = {**hint, "padding": "zeros" if hint.get("with_zeros") else "other values"}
    if entry and "axis" in hint:
        fields["noun"] = _noun(hint["axis"], len(entry["b"]["shape"]))
    changes = " and ".join(_WORDS[kind].format(**fields) for kind in hint["kinds"])
    return f"B's {{b}} is A's {{a}}, {changes}{_places(hint)}"


def _noun(axis: int, rank: int) -> str:
    return {(0, 1): "elements", (0, 2): "rows", (1, 2): "columns"}.get((axis, rank), f"slices on axis {axis}")


def _places(hint: Mapping[str, Any]) -> str:
    def span(start: int, count: int) -> str:
        return f"{start}..{start + count - 1}" if count > 1 else str(start)

    ranges, texts = hint.get("ranges", []), []
    for each in ranges[:_MOST_RANGES]:
        count = each["stop"] - each["start"]
        texts.append(
            span(each["start"], count) + (f" from {span(each['from'], count)}" if "from" in each else "")
        )
    return f": {', '.join(texts)}{', ...' * (len(ranges) > _MOST_RANGES)}" if texts else ""
