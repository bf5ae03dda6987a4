"""Causes for a weight that was merged wrongly, and whether an answer's adapter_config.json will do."""

import re
from typing import Any

import numpy as np

from shardcheck.contract.errors import InputError
from shardcheck.contract.schemas import validate
from shardcheck.corpus.peft_sites import weight_sites
from shardcheck.judge.diagnosis.evidence import Finding
from shardcheck.judge.models.naming import pattern, place
from shardcheck.judge.models.study import Study
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import names_in

# One rounding to bfloat16.
_SLACK = 2**-8


def merged(study: Study) -> Finding | None:
    conversion, origins = study.setting.conversion, study.setting.case.origins
    model, names = conversion.source.model, {*names_in(study.view)}
    if not model.adapter or conversion.target.model.adapter:
        return None
    base = Evaluator(origins["stored"])(study.view).astype(np.float64)
    actual, expected = study.actual.astype(np.float64), study.expected.astype(np.float64)
    if np.array_equal(base, expected):
        return None
    if names & {part for name in model.adapter.saved for part in names_in(model.in_memory[name])}:
        is_ignored = np.allclose(actual, base, _SLACK, 0)
        return Finding("saved_ignored", "is the base's, not the adapter's copy") if is_ignored else None
    found, delta = actual - base, expected - base
    if not found.any():
        return Finding("not_merged", "equals the base")
    factor = (found * delta).sum() / (delta * delta).sum()
    if np.allclose(actual, base + factor * delta, 2 * _SLACK, _SLACK * abs(factor * delta).max()):
        return Finding("scale", f"has its delta times {factor:.3g}")
    if delta.shape[-1] == delta.shape[-2] and np.array_equal(found, delta.swapaxes(-1, -2)):
        return Finding("permuted", "has its delta transposed")
    others = {matrix.tobytes() for one in _deltas_like(study, delta) for matrix in _matrices(one)}
    if all(matrix.tobytes() in others for matrix in _matrices(found)):
        return Finding("expert_delta", "has another expert's delta")
    return None


def _matrices(array: Array) -> Array:
    # Adding 0 makes -0.0 into 0.0.
    return array.reshape(-1, *array.shape[-2:]) + 0.0


def _deltas_like(study: Study, own: Array) -> list[Array]:
    """Its own, and those of the layer's other experts."""
    origins, here = study.setting.case.origins, place(study.name)
    alike = (
        n for n in origins["stored"] if pattern(n) == pattern(study.name) and place(n).layer == here.layer
    )
    return [
        own,
        *(origins["wanted"][n].astype(np.float64) - origins["stored"][n].astype(np.float64) for n in alike),
    ]


def adapter_difference(model: Model, config: Any) -> str | None:
    """How PEFT, given this config, would make another model of the right tensors."""
    assert model.adapter
    try:
        validate(config, "peft-config", "it")
        theirs = weight_sites(config, model)
    except (InputError, re.error, TypeError) as error:
        return str(error)
    if config.get("use_dora"):
        return "use_dora is set"
    for name, ours in weight_sites(model.adapter.config, model).items():
        if name not in theirs:
            return f"it does not select {name}"
        for key in ("rank", "scale"):
            if not np.isclose(given := getattr(theirs[name], key), wanted := getattr(ours, key), 1e-9, 0):
                return f"by it, {name} has the {key} {given:g}, not {wanted:g}"
    return None
