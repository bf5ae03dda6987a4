"""Changing the reference until it gives the engine's logits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.logits.causes import in_code, in_settings, in_weights
from shardcheck.logits.causes.locating import locate
from shardcheck.logits.causes.suspect import Cause, Dial, Suspect
from shardcheck.logits.error import TOLERANCE, error
from shardcheck.logits.probe import Values
from shardcheck.logits.reference import Reference
from shardcheck.logits.studying import settings_of
from shardcheck.models.configs import Config
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array

# How many positions past the first wrong one a suspect is first tried on.
_LOOKAHEAD = 8
# A second fault is looked for if a first leaves less than this much of the mismatch.
_PROMISING = 0.8


def find_cause(
    model: Model,
    before: Config,
    unseen: Sequence[str],
    values: Values,
    ids: Array,
    actual: Array,
    ask: Callable[[Values], Array | None],
) -> Cause | None:
    """`before` is the config that the case changed. `ask` gives the port's logits for other weights."""
    reference = Reference(model.config, model.in_memory)
    trial, settings = _Trial(reference, values, ids, actual), settings_of(reference)
    usual = [settings_of(replace(reference, config=before))]
    with suppress(Refusal):
        usual.append(settings_of(replace(reference, config={"model_type": model.config["model_type"]})))
    names = [name for name in values if not any(fnmatchcase(name, pattern) for pattern in unseen)]

    def is_right(other: Values) -> bool | None:
        expected, given = reference.logits(other, ids), ask(other)
        return (
            None
            if given is None or not 0 < expected.std() < math.inf
            else error(expected, given) <= TOLERANCE
        )

    in_config = [*in_settings.suspects(settings, *usual)]
    others = [*in_weights.suspects(values, names, settings.values), *in_weights.whole_model(values, names)]
    others += in_code.suspects(reference.module)
    dials = [*in_settings.dials(settings), *in_code.dials()]
    if cause := (
        trial.first(in_config)
        or trial.every(others)
        or trial.first(filter(None, map(trial.fitted, dials)))
        or trial.pair([*in_config, *others])
    ):
        return cause
    if not (location := locate(values, names, is_right)):
        return None
    finer = in_weights.suspects(values, location.names, settings.values)
    there = trial.every(replace(suspect, text=suspect.text + location.suffix) for suspect in finer)
    if there and location.suffix:
        return there._replace(evidence=f"{location.cause.text}; {there.evidence}")
    return there or location.cause


class _Trial:
    def __init__(self, reference: Reference, values: Values, ids: Array, actual: Array) -> None:
        self._reference, self._values, self._ids, self._actual = reference, values, ids, actual
        expected = reference.logits(values, ids)
        # A suspect must account for nearly all of the mismatch, however small that is.
        self._limit = min(TOLERANCE, error(expected, actual) / 5)
        sequence, position = np.argwhere(np.abs(actual - expected) > TOLERANCE * expected.std())[0, :2]
        self._start = np.s_[sequence : sequence + 1, : position + _LOOKAHEAD]
        if error(expected[self._start], reference.logits(values, ids[self._start])) > self._limit / 10:
            # Its tokens see those that follow them.
            self._start = np.s_[sequence : sequence + 1, :]
        self._mismatch = float(np.linalg.norm(actual[self._start] - expected[self._start]))
        self._left: list[tuple[float, Suspect]] = []

    def first(self, suspects: Iterable[Suspect], *given: Suspect) -> Cause | None:
        return next(self._confirmed(suspects, given), None)

    def every(self, suspects: Iterable[Suspect]) -> Cause | None:
        """Logits cannot tell apart faults that compute the same, so all of those are named."""
        if not (causes := [*self._confirmed(suspects, ())]):
            return None
        return causes[0]._replace(
            text="; or, to the same effect, ".join(dict.fromkeys(c.text for c in causes))
        )

    def pair(self, suspects: Sequence[Suspect]) -> Cause | None:
        """Two faults at once, of which one is among the suspects that came nearest."""
        ranked = sorted(self._left, key=lambda pair: pair[0])
        promising = [(one, suspects) for left, one in ranked[:2] if left < _PROMISING * self._mismatch]
        # One wrong setting can hide all that another would mend, and settings are few.
        settings = [suspect for suspect in suspects if suspect.name == "setting_ignored"]
        nearest = {min(one.changes): one for _, one in reversed(ranked) if one in settings}
        tried = [(one, settings) for _, one in ranked if one in nearest.values()][:3]
        for one, seconds in (*promising, *tried):
            others = (other for other in seconds if not other.changes.keys() & one.changes.keys())
            if cause := self.first(others, one):
                return cause
        return None

    def fitted(self, dial: Dial) -> Suspect | None:
        """By Gauss-Newton steps in its logarithm, for as long as each leaves less of the mismatch."""
        at, left = math.log(dial.right), math.inf
        for _ in range(8):
            here, near = (self._logits([dial.suspect(math.exp(x))], self._start) for x in (at, at + 0.02))
            if here is None or near is None or not (slope := (near - here) / 0.02).any():
                return None
            rest = self._actual[self._start] - here
            step = float((rest * slope).sum() / np.square(slope).sum())
            if (size := float(np.linalg.norm(rest))) > 0.97 * left or abs(step) < 1e-3:
                break
            at, left = at + max(-1.5, min(1.5, step)), size
        return dial.suspect(math.exp(at))

    def _confirmed(self, suspects: Iterable[Suspect], given: Sequence[Suspect]) -> Iterator[Cause]:
        for suspect in suspects:
            both = [*given, suspect]
            if (start := self._logits(both, self._start)) is None:
                continue
            if not given:
                self._left.append((float(np.linalg.norm(self._actual[self._start] - start)), suspect))
            if error(start, self._actual[self._start]) > 2 * self._limit:
                continue
            whole = self._logits(both, np.s_[:, :])
            if whole is not None and (size := error(whole, self._actual)) <= self._limit:
                evidence = f"transformers, changed so, gives the engine's logits to {size:.1e}"
                yield Cause(both[0].name, "; and ".join(each.text for each in both), evidence)

    def _logits(self, suspects: Sequence[Suspect], part: tuple[slice, slice]) -> Array | None:
        """None if transformers cannot be changed so."""
        changes = dict(chain.from_iterable(suspect.changes.items() for suspect in suspects))
        reference, values = self._reference.changed(changes), self._values
        with suppress(Refusal, ValueError, IndexError), ExitStack() as patches:
            for suspect in suspects:
                values = {**values, **suspect.edit(values)} if suspect.edit else values
                if suspect.patch:
                    patches.enter_context(suspect.patch(reference.module))
            logits = reference.logits(values, self._ids[part])
            return logits if np.isfinite(logits).all() and logits.std() else None
        return None
