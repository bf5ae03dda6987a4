"""What --as-model and --adapter add to the result of a diff, for people."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardcheck.cli.checkpoint_text import diff_lines
from shardcheck.compare.name_patterns import exactly
from shardcheck.layouts.grouping import grouped

_MOST_LINES = 10
_MOST_STATEMENTS = 100


def model_diff_lines(result: Mapping[str, Any]) -> Iterator[str]:
    model = result.get("model")
    sides = {"A": model["a"], "B": model["b"]} if model else {}
    if model:
        yield f"forms      A is {model['a']['form']}, and B is {model['b']['form']}"
    # With --engine alone, nothing but the logits is compared.
    is_alone = "logits" in result and "parts" not in result
    *lines, verdict = ["equal" if result["equal"] else "not equal"] if is_alone else diff_lines(result)
    lines = [*_cast_lines(result)] if "cast" in result else lines
    yield from lines
    by_values = result.get("by_values", {})
    wrong = {name: entry for name, entry in by_values.items() if entry["beyond"]}
    yield from _few("different  ", [f"{name}: {_excess(entry)}" for name, entry in wrong.items()])
    yield from _few("hint       ", list(_causes(wrong, len(by_values))))
    # Norms and biases that only gave factors to their neighbours are left out.
    rounded = [each for each in by_values.values() if "excess" in each or "moved" not in each]
    within = grouped((each for each in rounded if not each["beyond"]), lambda each: each["bound"])
    for entries in within:
        worst = max(entry.get("relative_error", 0) for entry in entries)
        count = f"{len(entries)} of the tensors, with an error of at most {100 * worst:.2g}%"
        yield f"rounded    by {entries[0]['bound']}: {count}"
    if moved := sum("moved" in entry for entry in by_values.values()):
        yield f"note       factors have moved between {moved} tensors, as in AWQ and SmoothQuant"
    if idle := sum("unchanged" in entry for entry in by_values.values()):
        yield f"note       for {idle} of the tensors, the adapter's change is zero or lost in rounding"
    for letter, side in sides.items():
        yield from _few(
            "unknown    ", [f"{letter}: {name} is no tensor of this model" for name in side["unknown"]]
        )
        yield from _few("fault      ", [f"{letter}: {fault}" for fault in side["faults"]])
        yield from (f"skipped    {letter}: {what}" for what in side["left_aside"])
        yield from (f"note       {letter} has no {group} tensors" for group in side["absent_groups"])
    lacking = model["lacking"] if model else []
    yield from _few(
        "lacking    ",
        [f"{name}  (the config calls for it, and neither side has it whole)" for name in lacking],
    )
    yield from (f"hint       {advice}" for advice in result.get("advice", ()))
    yield from _statement_lines(result["statements"]) if "statements" in result else ()
    if logits := result.get("logits"):
        yield from _logit_lines(logits)
        own = f"the logits {'agree' if logits['agree'] else 'differ'}"
        verdict = f"{verdict}: {own}" if is_alone else f"{verdict}, {own}"
    counts = {
        "with the same values in another dtype": len(result.get("same_values", ())),
        "within rounding": len(by_values) - len(wrong),
        "beyond rounding": len(wrong),
        "lacking on both sides": len(lacking),
        "at fault within one side": sum(len(side["faults"]) for side in sides.values()),
    }
    if result["equal"] and rounded:
        bounds = ", ".join(sorted({entry["bound"] for entry in rounded}))
        verdict = verdict.replace("equal", f"equal only within the rounding of {bounds}", 1)
    if result.get("as_loaded"):
        verdict = verdict.replace(":", " as transformers loads them, though stored differently:", 1)
    if dtype := result.get("after_cast"):
        verdict = verdict.replace(":", f" once A is cast to {dtype}:", 1)
    verdict = ", ".join([verdict, *(f"{count} {what}" for what, count in counts.items() if count)])
    unchecked = result.get("unchecked", ())
    yield verdict + f"; not compared: {'; '.join(unchecked)}" * bool(unchecked)


def _statement_lines(proposal: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """As a file of them may have them, so that they can be copied with their heading."""
    lines, rest = proposal["lines"], proposal["unexplained"]
    but = f"all but {len(rest)} of B's tensors (not {rest[0]})" if rest else "B's tensors"
    yield f"# These statements make {but} from A's. Save them in a file for --statements."
    yield from lines[:_MOST_STATEMENTS]
    if more := len(lines[_MOST_STATEMENTS:]):
        yield f"# and {more} more; --json lists them"


def _cast_lines(result: Mapping[str, Any]) -> Iterator[str]:
    """One line stands for every tensor, and for the config's dtype."""
    count, dtype = len(result["different"]), result["cast"]
    yield f"different  {count} of B's tensors are A's cast to {dtype}; --cast {dtype} checks just that"
    values = {key: each for key, each in result["different_values"].items() if not key.endswith("/dtype")}
    parts = {name: each for name, each in result["parts"].items() if values or each["status"] != "different"}
    yield from [
        *diff_lines({**result, "different": {}, "hints": [], "different_values": values, "parts": parts})
    ][:-1]


def _logit_lines(logits: Mapping[str, Any]) -> Iterator[str]:
    def sizes(distance: Mapping[str, float]) -> str:
        divergence, error = distance["divergence"], 100 * distance["error"]
        return f"a divergence of {divergence:.2g} nats and an error of {error:.3g}%"

    if not (found := logits.get("found")):
        yield "different  the engine's logits are not all finite"
        return
    tokens = f"{logits['tokens']} {'tokens of text' if logits['is_text'] else 'random tokens'}"
    yield f"logits     on {tokens}, {sizes(found)}; the top token agrees at {found['agreement']:.1%}"
    if logits["rounding"]["error"]:
        yield f"logits     B's rounding alone makes {sizes(logits['rounding'])}"
    label = "logits     " if logits["agree"] else "different  "
    yield f"{label}unexplained: {sizes(logits['beyond'])}; allowed: {sizes(logits['limits'])}"
    if why := logits.get("no_allowance"):
        yield f"note       nothing is allowed for B's rounding, since {why}"


def _excess(entry: Mapping[str, Any]) -> str:
    if "excess" in entry:
        size = f"{entry['excess']:.3g} times what rounding to {entry['bound']} makes"
        error, scale = 100 * entry["relative_error"], entry["scale"]
        return f"its error is {error:.3g}%, {size}, and its fitted scale is {scale:.3f}"
    text = f"{entry['beyond']} of {entry['elements']} elements are beyond the rounding of {entry['bound']}"
    if example := entry.get("example"):
        text += f"; at {example['index']}: {example['b']}, not {example['a']}"
    return text


def _causes(wrong: Mapping[str, Any], total: int) -> Iterator[str]:
    for names in grouped(
        (name for name in wrong if "cause" in wrong[name]), lambda name: wrong[name]["cause"]
    ):
        which = f"all {total} tensors" if len(names) == total else exactly(names)
        yield f"{which if names[1:] else names[0]}: {wrong[names[0]]['cause']}"


def _few(label: str, lines: Sequence[str]) -> Iterator[str]:
    yield from (label + line for line in lines[:_MOST_LINES])
    if more := len(lines[_MOST_LINES:]):
        yield f"{label}and {more} more; --json lists them"
