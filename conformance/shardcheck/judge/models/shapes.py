"""Causes for a tensor of the wrong shape."""

import numpy as np

from shardcheck.judge.diagnosis.evidence import Finding, bits, same
from shardcheck.judge.diagnosis.forms import transpositions
from shardcheck.judge.models.naming import listed, place
from shardcheck.judge.models.study import Study
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import names_in


def wrong_shape(study: Study) -> Finding | None:
    expected, actual = study.expected, study.actual
    if expected.dtype != actual.dtype or not actual.size:
        return None
    if any(same(other, actual) for _, other in transpositions(expected)):
        return Finding("permuted", "is transposed")
    if expected.tobytes() == actual.tobytes():
        return Finding("shape_changed", "has the right elements in the wrong shape")
    return _one_shard(study) or _too_large(study) or _other_cut(study)


def _one_shard(study: Study) -> Finding | None:
    setting, own = study.setting, {*names_in(study.view)}
    if study.actual.size >= study.expected.size or place(study.name).rank is not None:
        return None
    wanted = Evaluator(setting.case.origins["wanted"])
    for name, view in setting.source_views.items():
        if not own.isdisjoint(names_in(view)) and wanted(view).tobytes() == study.actual.tobytes():
            return Finding("shard_only", f"is only rank {place(name).rank}'s shard")
    return None


def _too_large(study: Study) -> Finding | None:
    expected, actual = np.atleast_1d(study.expected), study.actual
    copies = actual.size // max(expected.size, 1)
    repeated = np.sort(np.tile(bits(expected).ravel(), copies))
    if copies > 1 and np.array_equal(np.sort(bits(actual), None), repeated):
        return Finding("replicas_joined", f"holds each element {copies} times")
    if actual.ndim == expected.ndim and all(
        a >= e for a, e in zip(actual.shape, expected.shape, strict=True)
    ):
        rest = bits(actual).copy()
        rest[tuple(map(slice, expected.shape))] = 0
        if same(actual[tuple(map(slice, expected.shape))], expected) and not rest.any():
            return Finding("padding_leaked", "still has its padding")
    return None


def _other_cut(study: Study) -> Finding | None:
    provenance, known = study.setting.provenance, study.got >= 0
    if (study.want < 0).any() and np.array_equal(study.got[known], study.want[study.want >= 0]):
        return Finding("shape_changed", "lacks its padding")
    held = {provenance.names[index] for index in np.unique(provenance.tensor_of(study.got[known]))}
    if (known | (bits(study.actual) == 0)).mean() < 0.75 or not held or not held <= {*names_in(study.view)}:
        return None
    sizes = [
        f"{a} where {e} belong"
        for a, e in zip(study.actual.shape, study.expected.shape, strict=False)
        if a != e
    ]
    return Finding(
        "wrong_cut", "is cut among the wrong number of ranks, or on the wrong axis", listed(sizes or [""])
    )
