"""Measuring a tiny model: its probe, its expected logits, and a change that shows for each setting."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.logits import routing, sight, tokens
from shardcheck.logits.error import SHOWS, TOLERANCE, error
from shardcheck.logits.probe import Changes, Probe, Values
from shardcheck.logits.reference import Reference
from shardcheck.logits.scaling import calibrated
from shardcheck.logits.settings import IS_CAP, IS_EPSILON, Settings
from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.legacy import without_legacy_keys
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array

_RAISES = 3
# These feed a softmax. Much louder, they would make it so sharp that an engine's rounding decided.
_IS_ROUTER = re.compile(r"\.(gate|router)\.")
_IS_HEAD_NORM = re.compile(r"\.(q|k|query|key)_(layer)?norm\.")
# For each kind of cap, the tensors whose growth takes activations up to it. The first that matches counts.
_BELOW_CAPS = {
    r"att": r"\b(q_proj|q_norm|q_b_proj|q_attn|query|Wq)\.weight",
    r"logit": r"^(\w+\.){1,2}\w*(norm|ln_f)\w*\.weight|lm_head\.weight",
    r"qkv": r"(v_proj|Wqkv)\.weight",
    r"swiglu": r"(gate_proj|up_proj|w1|w3)(\.weight)?$",
}


@dataclass(frozen=True)
class Study:
    probe: Probe
    # By setting, the further change that shows.
    shown: Mapping[str, Changes]
    # What `expected` gives for the model itself.
    expected: tuple[Array, Array]


class _Measured(NamedTuple):
    probe: Probe
    values: Values
    ids: Array
    logits: Array
    estimates: Mapping[sight.Part, float]


def settings_of(reference: Reference) -> Settings:
    return Settings(reference.config, library.in_full(without_legacy_keys(reference.config)))


def study(model: Model, values: Values) -> Study:
    """Raises `Refusal` if transformers cannot run the model."""
    reference = Reference(model.config, model.in_memory)
    reference, windows = _with_short_windows(reference)
    settings = settings_of(reference)
    draw = _drawing(reference)
    epsilon = next((e for e in settings.matching(IS_EPSILON).values() if type(e) is float), None)
    limits = routing.table_limits(values, settings.values)
    probe = calibrated(reference, Probe(limits=limits).scaled(values), draw(0), epsilon)
    probe = routing.balanced(reference, replace(probe, changes=windows, limits=limits), values, draw(0))
    for name, cap in settings.matching(IS_CAP).items():
        if type(cap) in (int, float) and cap:
            with suppress(Refusal):
                lifted = reference.changed(settings.set(name, cap * 4.0))
                probe = _up_to_cap(name, probe, reference, lifted, values, draw(0)[:1])
    probe, scaled, ids, logits, estimates = _tuned(reference, probe, values, draw)
    doubtful = [part for part, estimate in estimates.items() if estimate < sight.SURE]
    blind = sight.named(sight.unseen_among(doubtful, reference, scaled, ids, logits), estimates)
    if len(np.unique(ids)) < _vocabulary(reference):
        blind.append("the embeddings of its image and audio tokens")
    shown, hidden = _settings_seen(reference, settings, scaled, ids[:1], logits)
    return Study(replace(probe, unseen=(*blind, *hidden)), shown, (ids, logits))


def expected(model: Model, values: Values) -> tuple[Array, Array]:
    """Token ids and logits, for a model and values to which a probe has been applied."""
    reference = Reference(model.config, model.in_memory)
    return tokens.clear_of_ties(reference, values, _drawing(reference))


def _with_short_windows(reference: Reference) -> tuple[Reference, Changes]:
    """A window that is also the size of a tensor stays."""
    windows = settings_of(reference).short_windows()
    with suppress(Refusal):
        if (shortened := reference.changed(windows)).tensors:
            return shortened, windows
    return reference, {}


def _drawing(reference: Reference) -> Callable[[int], Array]:
    left_out = tokens.placeholders(library.in_full(reference.config)).values()
    return partial(tokens.sequences, _vocabulary(reference), settings_of(reference).values, left_out)


def _tuned(reference: Reference, probe: Probe, values: Values, draw: Callable[[int], Array]) -> _Measured:
    """With what counts for little made louder, for as long as the model stays calm."""

    def measure(probe: Probe) -> _Measured:
        ids, logits = tokens.clear_of_ties(reference, scaled := probe.scaled(values), draw)
        _refuse_chaos(reference, scaled, ids, logits)
        return _Measured(probe, scaled, ids, logits, sight.estimates(reference, scaled, ids))

    found = measure(probe)
    with suppress(Refusal):
        for _ in range(_RAISES):
            if louder := _louder(found.estimates, found.values, found.probe):
                found = measure(_raised(found.probe, louder))
    return found


def _refuse_chaos(reference: Reference, values: Values, ids: Array, logits: Array) -> None:
    """A right engine rounds in another order, and must stay well inside the tolerance all the same."""
    floats = {name: array for name, array in values.items() if array.dtype == np.float32}
    nudged = {name: (array.view(np.uint32) ^ 3).view(np.float32) for name, array in floats.items()}
    if (size := error(logits, reference.logits({**values, **nudged}, ids))) > TOLERANCE / 10:
        raise Refusal(f"the last two bits of its weights move transformers' own logits by {size:.2g}")


def _vocabulary(reference: Reference) -> int:
    with library.asking("say which table holds its tokens"):
        rows = len(reference.module.get_input_embeddings().weight)
        return int(min(rows, getattr(reference.module.config.get_text_config(), "vocab_size", rows)))


def _raised(probe: Probe, powers: Mapping[str, int]) -> Probe:
    return replace(
        probe, scales={**probe.scales, **{n: probe.scales.get(n, 0) + p for n, p in powers.items()}}
    )


def _up_to_cap(
    name: str, probe: Probe, capped: Reference, lifted: Reference, values: Values, ids: Array
) -> Probe:
    """As it was, if growth does not make the cap show."""
    pattern = next((tensors for kind, tensors in _BELOW_CAPS.items() if kind in name), None)
    names = [each for each in values if pattern and re.search(pattern, each)]
    # A norm undoes the growth of what comes before it.
    names = [each for each in names if "norm" in each] or names
    for power in range(6 if names else 0):
        scaled = (raised := _raised(probe, dict.fromkeys(names, power))).scaled(values)
        if error(capped.logits(scaled, ids), lifted.logits(scaled, ids)) >= SHOWS:
            return raised
    return probe


def _louder(estimates: Mapping[sight.Part, float], values: Values, probe: Probe) -> dict[str, int]:
    """Each vector that counts for little, and in each module the last such matrix, as after a multiplier."""
    loudest: dict[str, float] = {}
    for (name, _), estimate in estimates.items():
        kind = re.sub(r"(?<=experts\.)\d+", "", name)
        loudest[kind] = max(estimate, loudest.get(kind, 0))
    faint = {
        kind.rsplit(".", 2)[0] if values[kind].ndim > 1 else kind: (kind, estimate)
        for kind, estimate in loudest.items()
        if 1e-5 < estimate < sight.SURE and kind in values and not _IS_ROUTER.search(kind)
    }
    powers = {}
    for name, size in faint.values():
        most = -probe.scales.get(name, 0) if _IS_HEAD_NORM.search(name) else 4
        powers[name] = min(most, math.ceil(math.log2(2 * sight.SURE / size)))
    return {name: power for name, power in powers.items() if power > 0}


def _settings_seen(
    reference: Reference, settings: Settings, values: Values, ids: Array, logits: Array
) -> tuple[dict[str, Changes], list[str]]:
    """A change that needs other tensors, or that transformers refuses, is no setting of this model."""
    shown, hidden = {}, []
    for name, trials in settings.trials().items():
        errors = []
        for changes in trials:
            with suppress(Refusal):
                other = reference.changed(changes)
                if other.tensors.keys() == reference.tensors.keys():
                    moved = other.logits(values, ids)
                    errors.append(float(abs(moved - logits[:1]).max() / logits.std()))
                    if SHOWS <= errors[-1] < math.inf:
                        shown[name] = changes
                        break
        if errors and name not in shown and settings.values.get(name) is not None:
            hidden.append(name)
    return shown, hidden
