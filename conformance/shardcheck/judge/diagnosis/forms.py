"""Causes for a tensor of the wrong dtype or shape."""

import itertools
from collections.abc import Iterator

import numpy as np

from shardcheck.judge.diagnosis.casts import mislabelled
from shardcheck.judge.diagnosis.evidence import Evidence, Finding, bits, same
from shardcheck.judge.diagnosis.fillers import leaked_padding
from shardcheck.tensors.dtypes import Array


def wrong_form(evidence: Evidence) -> Finding | None:
    expected, actual = evidence.expected, evidence.actual
    if expected.dtype != actual.dtype:
        return mislabelled(evidence) or _wrong_dtype(evidence) if expected.shape == actual.shape else None
    for rule in (_replicas_joined, _right_elements, _one_shard):
        if finding := rule(evidence):
            return finding
    return leaked_padding(evidence, actual) if actual.size > expected.size else None


def transpositions(tensor: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Every other order of its axes."""
    orders = itertools.permutations(range(tensor.ndim)) if tensor.ndim <= 5 else ()
    return ((order, tensor.transpose(order)) for order in itertools.islice(orders, 1, None))


def _wrong_dtype(evidence: Evidence) -> Finding | None:
    expected, actual = evidence.expected, evidence.actual
    # ml_dtypes has no cast between some of its own.
    if not np.can_cast(actual.dtype, expected.dtype, "unsafe"):
        return None
    if not (same(actual.astype(expected.dtype), expected) or same(expected.astype(actual.dtype), actual)):
        return None
    stored = [
        bits(tensor).ravel() for tensor in evidence.scene.sources.values() if tensor.dtype == actual.dtype
    ]
    if evidence.scene.has_casts and stored and np.isin(bits(actual), np.concatenate(stored)).all():
        return Finding("cast_skipped", "it still has its stored dtype")
    return Finding("dtype_changed", "the values are otherwise right")


def _replicas_joined(evidence: Evidence) -> Finding | None:
    expected, actual = np.atleast_1d(evidence.expected), evidence.actual
    copies = actual.size // max(expected.size, 1)
    if copies < 2 or not any(fragment.replica.member_count > 1 for fragment in evidence.fragments):
        return None
    if np.array_equal(np.sort(bits(actual), None), np.sort(np.tile(bits(expected).ravel(), copies))):
        return Finding("replicas_joined", f"it holds each element {copies} times")
    return None


def _right_elements(evidence: Evidence) -> Finding | None:
    expected, actual = evidence.expected, evidence.actual
    if (
        evidence.target
        and expected.size > actual.size
        and same(expected[evidence.target.content.selector], actual)
    ):
        return Finding("shape_changed", "it lacks the target's padding")
    if not expected.size and expected.ndim == actual.ndim:
        return None
    if expected.tobytes() == actual.tobytes():
        # Turning a row into a column is a transposition just as much as a reshaping.
        is_ambiguous = expected.ndim == actual.ndim and any(
            same(t, actual) for _, t in transpositions(expected)
        )
        return None if is_ambiguous else Finding("shape_changed")
    for order, transposed in transpositions(expected):
        if same(transposed, actual):
            return Finding("permuted", f"it is the expected tensor with its axes in the order {list(order)}")
    return None


def _one_shard(evidence: Evidence) -> Finding | None:
    if not evidence.target or not 0 < evidence.actual.size < evidence.target.content.size:
        return None
    for fragment, payload in evidence.scene.fragments:
        if fragment in evidence.fragments and same(payload[fragment.content.selector], evidence.actual):
            return Finding(
                "shard_only", f"it is fragment {fragment.fragment_id} ({fragment.payload_file}) alone"
            )
    return None
