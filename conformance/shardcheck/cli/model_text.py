"""What --as-model and --adapter add to the result of a diff, for people."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardcheck.cli.checkpoint_text import diff_lines

_MOST_LINES = 20


def model_diff_lines(result: Mapping[str, Any]) -> Iterator[str]:
    model = result.get("model")
    sides = {"A": model["a"], "B": model["b"]} if model else {}
    if model:
        yield f"forms      A is {model['a']['form']}, and B is {model['b']['form']}"
    *lines, verdict = diff_lines(result)
    yield from lines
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
    counts = {
        "with the same values in another dtype": len(result.get("same_values", ())),
        "lacking on both sides": len(lacking),
        "at fault within one side": sum(len(side["faults"]) for side in sides.values()),
    }
    yield ", ".join([verdict, *(f"{count} {what}" for what, count in counts.items() if count)])


def _few(label: str, lines: Sequence[str]) -> Iterator[str]:
    yield from (label + line for line in lines[:_MOST_LINES])
    if more := len(lines[_MOST_LINES:]):
        yield f"{label}and {more} more; --json lists them"
