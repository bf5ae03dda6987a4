"""Judging what an engine computes of a converter's answer. docs/reference/engines.md has the rules."""

import numpy as np

from shardcheck.corpus.case import Case
from shardcheck.judge.outcome import Outcome, WrongAnswer
from shardcheck.logits.error import TOLERANCE, error
from shardcheck.logits.probe import LOGITS, Probe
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
        return Outcome("pass", message, judged=["the logits"], not_judged=["the tokenizer", *unseen])
    is_off = (np.abs(actual - expected) > TOLERANCE * expected.std()).any(axis=(0, 2))
    lines = [
        f"the logits are off by {size:.2g} standard deviations, where the tolerance is {TOLERANCE:g}",
        f"{is_off.sum()} of {len(is_off)} positions differ, from position {is_off.argmax()} on",
    ]
    if probe.changes:
        changes = ", ".join(f"{path} = {value!r}" for path, value in probe.changes.items())
        lines.append(f"this case sets {changes}")
    return Outcome("wrong", "\n".join(lines), actual={LOGITS: actual})
