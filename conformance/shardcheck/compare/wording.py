"""Each kind of hint has one cause and one wording, in the judge's findings and in `diff` alike."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from shardcheck.compare.causes import Finding, Hint
from shardcheck.compare.name_patterns import exactly, folded_pairs
from shardcheck.compare.naming import is_stack_of_experts, misplacement
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import FLOATS

_MOST_RANGES = 4
_MOST_LINES_ALIKE = 3
# The `kinds` of schemas/diff.schema.json. The first kind of a hint gives its cause.
_KINDS = {
    "rename": ("misnamed", "renamed"),
    "swap": ("other_tensor", "swapped"),
    "copy": ("other_tensor", "copied"),
    "transpose": ("permuted", "transposed (axes {permutation})"),
    "transpose_bytes": ("permuted", "transposed in memory, but not in shape"),
    "cast": ("dtype_changed", "cast to {target}"),
    "round": ("dtype_changed", "rounded to {dtype}"),
    "truncate": ("cast_truncated", "rounded to {dtype} towards zero"),
    "special_values": ("special_values", "with only NaNs, infinities, subnormals or signed zeros changed"),
    "reshape": ("shape_changed", "reshaped: the bytes are the same"),
    "reinterpret": ("kinds_confused", "read as {target}: the bytes are the same"),
    "zeros": ("unwritten", "all zeros"),
    "fill": ("unwritten", "{value} throughout"),
    "factor": ("scale", "multiplied by {value}"),
    "offset": ("offset", "with {value} added"),
    "pad": ("padding_leaked", "padded with {padding}"),
    "trim": ("shape_changed", "trimmed of {padding}"),
    "replicate": ("replicas_joined", "with each element {copies} times"),
    "swap_halves": ("reordered", "with the two halves of its {noun} swapped"),
    "interleave": ("reordered", "with the two halves of every {group} {noun} interleaved"),
    "deinterleave": ("reordered", "with every {group} {noun} split into the even and the odd ones"),
    "permute": ("reordered", "with {slices} of its {noun} in another order"),
    "repeat": ("shifted", "with {slices} of its {noun} replaced by copies of others"),
    "zero_slices": ("unwritten", "with {slices} of its {noun} zeroed"),
}


def finding_of(hint: Hint, a: TensorInfo, b: TensorInfo) -> Finding:
    kind, changes = hint["kinds"][0], _changes(hint, len(b.shape), b.dtype)
    if hint.get("a") != hint.get("b"):
        cause, other, example = misplacement(hint["b"], hint["a"])
        if kind == "rename":
            cause = "misnamed" if cause == "other_tensor" else cause
            return Finding(cause, f"was {changes}", f"to {hint['b']}", hint)
        changes = changes.replace("swapped", f"swapped with {other}").replace(
            "copied", f"copied from {other}"
        )
        return Finding(cause, f"was {changes}", example, hint)
    if kind in ("zeros", "fill"):
        detail = f"{'should be' if hint.get('side') == 'a' else 'is'} {changes}"
    else:
        detail = f"has {changes.removeprefix('with ')}" if changes.startswith("with ") else f"was {changes}"
    return Finding(_cause(hint, a, b), detail, _places(hint), hint)


def hint_lines(hints: Iterable[Hint], ranks: Mapping[str, int]) -> list[str]:
    """Hints that differ only in their names share a line. `ranks` counts the axes of B's tensors."""
    alike = defaultdict(list)
    for hint in hints:
        changes = ": ".join(filter(None, [_changes(hint, ranks.get(hint["b"], 0)), _places(hint)]))
        has_source = hint["kinds"][0] not in ("zeros", "fill")
        alike[hint.get("side", "b").upper(), has_source, changes].append((hint["b"], hint["a"]))
    lines = []
    for (side, has_source, changes), pairs in alike.items():
        folds = folded_pairs(pairs)
        if len(folds) > _MOST_LINES_ALIKE and all(b == a for b, a in pairs):
            said = f"{side}'s are " + "A's, " * has_source + changes
            lines.append((pairs[0][0], f"in {len(pairs)} tensors, {said}: {exactly(b for b, _ in pairs)}"))
        else:
            for b, a in folds:
                lines.append((b.names[0], f"{side}'s {b.text} is " + f"A's {a}, " * has_source + changes))
    return [line for _, line in sorted(lines)]


def _cause(hint: Hint, a: TensorInfo, b: TensorInfo) -> str:
    """It is empty where the hint is true but has several likely causes."""
    kind = hint["kinds"][0]
    cause = _KINDS[kind][0]
    if (
        cause in ("reordered", "shifted")
        and hint["axis"] == 0
        and is_stack_of_experts(hint.get("b", ""), b.shape)
    ):
        return "expert_order"
    if kind == "reinterpret" and not {a.dtype, b.dtype} <= {*FLOATS}:
        return "dtype_changed"
    # Turning a row into a column is a transposition just as much as a reshaping.
    is_turned = len(a.shape) == len(b.shape) and (_squeezed(a.shape) == _squeezed(b.shape) or 0 in a.shape)
    is_unclear = (
        (kind == "reshape" and is_turned) or hint.get("side") == "a" or hint.get("with_zeros") is False
    )
    return "" if is_unclear else cause


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def _changes(hint: Hint, rank: int, target: str = "another dtype") -> str:
    nouns, axis = {(0, 1): "elements", (0, 2): "rows", (1, 2): "columns"}, hint.get("axis", 0)
    noun = nouns.get((axis, rank), f"slices on axis {axis}")
    fields = {
        "padding": "zeros" if hint.get("with_zeros") else "other values",
        "noun": noun,
        "target": target,
    }
    return " and ".join(_KINDS[kind][1].format(**hint, **fields) for kind in hint["kinds"])


def _places(hint: Hint) -> str:
    def span(start: int, count: int) -> str:
        return f"{start}..{start + count - 1}" if count > 1 else str(start)

    ranges, texts = hint.get("ranges", []), []
    for each in ranges[:_MOST_RANGES]:
        count = each["stop"] - each["start"]
        texts.append(
            span(each["start"], count) + (f" from {span(each['from'], count)}" if "from" in each else "")
        )
    return ", ".join(texts) + ", ..." * (len(ranges) > _MOST_RANGES)
