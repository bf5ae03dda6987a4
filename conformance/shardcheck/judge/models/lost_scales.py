"""These rules are for an answer whose quantised weights are right, and whose scales did not follow."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.naming import place, short
from shardcheck.compare.numbers import same
from shardcheck.compare.rules.layouts import transposed_or_cast
from shardcheck.compare.tensor import InMemory
from shardcheck.judge.models.comparing import Fault
from shardcheck.judge.models.evidence import ModelScene
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import names_in


def left_behind(scene: ModelScene, faults: Sequence[Fault]) -> Iterator[tuple[Finding, Fault]]:
    """Nothing, unless every fault is in scales or zero points."""
    scales = {
        companion.name(name)
        for name, scheme in scene.conversion.target.model.schemes.items()
        for companion in filter(None, (scheme.scales, scheme.zero_points))
    }
    made_of = [{*names_in(f.view)} if f.view else {f.name.rpartition("/")[2]} for f in faults]
    if not all(names and names <= scales for names in made_of):
        return
    apart = {name for fault, names in zip(faults, made_of, strict=True) if not fault.view for name in names}
    lost = {name for f, names in zip(faults, made_of, strict=True) if f.actual is None for name in names}
    for fault, names in zip(faults, made_of, strict=True):
        if not fault.view and names <= lost:
            yield Finding("scales_not_fused", "is still apart, though its weight is fused"), fault
        elif fault.actual is None and names <= apart:
            yield Finding("scales_not_fused", "is missing, and its parts are still apart"), fault
        elif finding := _of_values(scene, fault, names):
            yield finding, fault


def _of_values(scene: ModelScene, fault: Fault, names: set[str]) -> Finding | None:
    expected, actual, wanted = fault.expected, fault.actual, scene.case.origins["wanted"]
    if expected is None or actual is None or expected.dtype != actual.dtype:
        return None
    whole = np.concatenate([wanted[name].ravel() for name in names]).astype(np.float64)
    found = actual.ravel().astype(np.float64)
    if actual.size > expected.size and np.array_equal(np.sort(found), np.sort(whole)):
        return Finding("scales_not_cut", "is whole, though its weight is cut")
    local, evaluate = fault.name.partition("/")[2], Evaluator(wanted)
    for other, view in scene.target_views.items():
        if other.partition("/")[2] == local and {*names_in(view)} == names and same(evaluate(view), actual):
            example = f"rank {place(other).rank}'s on rank {place(fault.name).rank}"
            return Finding("scales_not_cut", "is for another rank's share of its weight", example)
    is_turned = transposed_or_cast(InMemory(expected), InMemory(actual))
    if len({*map(short, names)}) > 1 and np.isin(found, whole).all() and not is_turned:
        return Finding("scales_not_fused", "does not have each part's where the weight has that part's rows")
    return None
