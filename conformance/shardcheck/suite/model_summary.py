"""Which models and settings fail, and which pass."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardcheck.forms.form import Form
from shardcheck.judge.outcome import FAILURES
from shardcheck.layouts.grouping import grouped

Result = Mapping[str, Any]
# A case's model, forms and settings, by the names that the summary gives them.
Traits = Mapping[str, Any]
_KINDS_SHOWN = 8
_MODELS_SHOWN = 6


@dataclass(frozen=True)
class _Condition:
    text: str
    holds: Callable[[Traits], bool]


def model_lines(results: Sequence[Result]) -> Iterator[str]:
    judged = [r for r in results if "model" in r and r["verdict"] in ("pass", *FAILURES)]
    if not judged:
        return
    traits = dict(zip((result["case"] for result in judged), _traits(judged), strict=True))
    failed = [result for result in judged if result["verdict"] != "pass"]
    # What an engine gets wrong is listed by model, at the very end.
    by_tensors = (result for result in failed if "logits" not in result["features"])
    kinds = grouped(
        by_tensors, lambda result: (result["verdict"], result.get("cause"), bool(result["codes"]))
    )
    if kinds:
        yield "\nfailures in model cases:"
    for alike in sorted(kinds, key=len, reverse=True)[:_KINDS_SHOWN]:
        verdict, is_invalid = alike[0]["verdict"], bool(alike[0]["codes"])
        # That an invalid case was refused says nothing of where a valid one goes wrong, nor the reverse.
        passed = [r for r in judged if r["verdict"] == "pass" and bool(r["codes"]) == is_invalid]
        where = _where([traits[r["case"]] for r in alike], [traits[r["case"]] for r in passed])
        yield f"{len(alike):5}  {verdict}{where}"
        yield f"       such as {alike[0]['case']}: {_gist(alike[0]['message'])}"
    if len(kinds) > _KINDS_SHOWN:
        yield f"       and {len(kinds) - _KINDS_SHOWN} other kinds"
    if any(len(_causes(result)) > 1 for result in failed):
        yield "\nsome answers are wrong in several ways; the likely causes, and their cases:"
        counts = Counter(cause for result in failed for cause in _causes(result))
        yield from (f"{count:5}  {cause}" for cause, count in counts.most_common())
    valid = [result for result in judged if not result["codes"]]
    totals = Counter(result["model"] for result in valid)
    failures = Counter(result["model"] for result in valid if result["verdict"] != "pass")
    failing = [f"{name} ({failures[name]} of its {totals[name]})" for name in sorted(failures)]
    for title, names in (
        ("fail valid cases", failing),
        ("pass every valid case", sorted(totals.keys() - failures)),
    ):
        if names:
            line = f"models that {title}: {', '.join(names)}"
            yield "\n" + textwrap.fill(line, 110, subsequent_indent="  ", break_on_hyphens=False)


def _gist(message: str) -> str:
    """A finding begins with its tensors and ends with what is wrong, so a long one loses its middle."""
    line = message.partition("\n")[0]
    return line if len(line) <= 200 else f"{line[:100]}...{line[-97:]}"


def _causes(result: Result) -> list[str]:
    return re.findall(r"^likely cause: (.*)", result["message"], re.MULTILINE)


def _traits(results: Sequence[Result]) -> list[Traits]:
    forms = [
        {side: Form.parse(result[f"{side}_form"]) for side in ("source", "target")} for result in results
    ]
    # In each form's own order, so that a setting goes before those that only default to it.
    seen = dict.fromkeys(
        (side, *item) for pair in forms for side in pair for item in pair[side].settings.items()
    )
    varied = [place for place, count in Counter(each[:2] for each in seen).items() if count > 1]

    def name(side: str, key: str) -> str:
        return f"the {side}'s `{key}`" if {("source", key), ("target", key)} <= {*varied} else f"`{key}`"

    return [
        {"model": result["model"]}
        | {f"the {side}": form.name for side, form in pair.items()}
        | {name(side, key): pair[side].settings.get(key) for side, key in varied}
        for result, pair in zip(results, forms, strict=True)
    ]


def _where(failed: Sequence[Traits], passed: Sequence[Traits]) -> str:
    """Conditions that every failure meets, each chosen for ruling out the most passes that are left."""
    conditions, chosen = [*_conditions(failed, passed)], []
    while passed:
        best = min(conditions, key=lambda condition: sum(map(condition.holds, passed)))
        if all(map(best.holds, passed)):
            break
        chosen.append(best.text)
        passed = [traits for traits in passed if best.holds(traits)]
    if not chosen:
        return ""
    return f", only {' and '.join(chosen)}" + (f" ({len(passed)} such cases pass)" if passed else "")


def _conditions(failed: Sequence[Traits], passed: Sequence[Traits]) -> Iterator[_Condition]:
    """Of two as good, the earlier is said. One model goes before a setting, and many after."""
    models = sorted({traits["model"] for traits in failed})
    listed = ", ".join(models) if len(models) <= _MODELS_SHOWN else f"{len(models)} of the models"
    by_model = _among("model", models, f"for {listed}")
    if len(models) == 1:
        yield by_model
    for key in [key for key in failed[0] if key != "model"]:
        values = {traits[key] for traits in failed}
        if not all(isinstance(value, int) for value in values):
            yield _among(
                key, [*values], f"when {key} is {' or '.join(sorted(str(v or 'off') for v in values))}"
            )
            continue
        sizes = sorted(values | {traits[key] for traits in passed if traits[key] is not None})
        low, high = sizes.index(min(values)), sizes.index(max(values))
        if low:
            yield _among(key, sizes[low:], f"when {key} > {sizes[low - 1]}")
        if high + 1 < len(sizes):
            yield _among(key, sizes[: high + 1], f"when {key} < {sizes[high + 1]}")
        yield _among(key, [*values], f"when {key} is {' or '.join(map(str, sorted(values)))}")
    yield by_model


def _among(key: str, values: Sequence[Any], text: str) -> _Condition:
    return _Condition(text, lambda traits: traits[key] in values)
