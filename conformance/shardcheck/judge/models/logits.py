"""Judging what an engine computes of a converter's answer. docs/reference/engines.md has the rules."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import spec_of
from shardcheck.judge.outcome import Outcome, WrongAnswer
from shardcheck.logits.causes.in_output import output_cause
from shardcheck.logits.causes.suspect import Cause
from shardcheck.logits.error import TOLERANCE, error
from shardcheck.logits.probe import LOGITS, TOKEN_IDS, Probe, Values
from shardcheck.models.configs import Config
from shardcheck.tensors.dtypes import Array


def checked_logits(given: Array, expected: Array) -> Array:
    """Of one sequence, without the columns of padding. Raises `WrongAnswer`."""
    tokens, vocabulary = expected.shape
    if given.ndim != 2 or len(given) != tokens or given.shape[1] < vocabulary:
        raise WrongAnswer(
            f"the engine's logits have the shape {list(given.shape)}, where {tokens} tokens and a "
            f"vocabulary of {vocabulary} need {[tokens, vocabulary]}"
        )
    logits = given[:, :vocabulary].astype(np.float32)
    if not (finite := np.isfinite(logits)).all():
        kind = "NaN" if np.isnan(logits).any() else "infinite"
        raise WrongAnswer(
            f"the engine's logits are {kind}: {(~finite).sum()} of {finite.size} are not finite, "
            f"the first at position {np.argwhere(~finite)[0, 0]}"
        )
    return logits


def judge_logits(case: Case, actual: Array) -> Outcome:
    expected, probe = case.tensors[LOGITS], Probe.of(case.deferred)
    size = error(expected, actual)
    if size <= TOLERANCE:
        unseen = () if case.twin else probe.unseen
        blind = f"; this case cannot see {', '.join(unseen)}" * bool(unseen)
        message = f"the logits agree to {size:.1e}{blind}"
        not_judged = ["the tokenizer", *unseen]
        return Outcome("pass", message, actual={LOGITS: actual}, judged=["the logits"], not_judged=not_judged)
    is_off = (np.abs(actual - expected) > TOLERANCE * expected.std()).any(axis=(0, 2))
    lines = [
        f"the logits are off by {size:.2g} standard deviations, where the tolerance is {TOLERANCE:g}",
        f"{is_off.sum()} of {len(is_off)} positions differ, from position {is_off.argmax()} on",
    ]
    if probe.changes:
        changes = ", ".join(f"{path} = {value!r}" for path, value in probe.changes.items())
        lines.append(f"this case sets {changes}")
    return Outcome("wrong", "\n".join(lines), actual={LOGITS: actual})


def explained(
    outcome: Outcome, case: Case, before: Config, twin: Case | None, ask: Callable[[Values], Array | None]
) -> Outcome:
    """Wrong logits, with their cause. `case` has its files, and `before` is the config that it changed."""
    actual, ids = outcome.actual[LOGITS], case.tensors[TOKEN_IDS]
    cause, lacking = output_cause(case.tensors[LOGITS], actual), "no cause was confirmed"
    if not cause and find_spec("transformers"):
        from shardcheck.logits.causes.finding import find_cause

        model, unseen = spec_of(case.request).describe(), Probe.of(case.deferred).unseen
        cause = find_cause(model, before, unseen, case.origins["wanted"], ids, actual, ask)
    elif not cause:
        cause, lacking = _as_twin(case, twin, actual), "a cause needs: pip install 'shardcheck[models]'"
    first, *rest = outcome.message.splitlines()
    found = [f"likely cause: {cause.text}", f"confirmed: {cause.evidence}"] if cause else [lacking]
    return replace(outcome, message="\n".join([first, *found, *rest]), cause=cause.name if cause else None)


def _as_twin(case: Case, twin: Case | None, actual: Array) -> Cause | None:
    if not (twin and twin.tensors and np.array_equal(twin.tensors[TOKEN_IDS], case.tensors[TOKEN_IDS])):
        return None
    if (size := error(twin.tensors[LOGITS], actual)) > TOLERANCE:
        return None
    evidence = f"they are those of the model without that change, to {size:.1e}"
    setting = "rope_scaling" if (name := case.deferred["setting"]).startswith("rope_scaling.") else name
    return Cause("setting_ignored", f"ignores `{setting}`", evidence)
