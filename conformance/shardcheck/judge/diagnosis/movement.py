"""Causes for right values in wrong places. Fixture values are unique, so each shows where it came from."""

from dataclasses import dataclass

import numpy as np

from shardcheck.judge.diagnosis.evidence import Evidence, Finding, bits, locate, same
from shardcheck.judge.diagnosis.forms import transpositions
from shardcheck.layouts.fragments import Part, Target
from shardcheck.layouts.positions import positions
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import Array


@dataclass(frozen=True)
class Whole:
    """A logical tensor as it should be, and as the answer's pieces of it would make it."""

    expected: Array
    actual: Array
    targets: list[Target]

    @classmethod
    def of(cls, evidence: Evidence) -> "Whole":
        scene, target = evidence.scene, evidence.target
        if not target:
            return cls(evidence.expected, evidence.actual, [])
        expected = np.zeros(target.global_shape, evidence.expected.dtype)
        if evidence.fragments and scene.only_moves:
            expected[...] = scene.sources[target.logical_tensor_id]
        actual = expected.copy()
        siblings = [t for t in scene.targets.values() if t.logical_tensor_id == target.logical_tensor_id]
        # Where targets overlap, the one under study is written last.
        for sibling in [*siblings, target]:
            right = scene.case.tensors[sibling.payload_key]
            given = scene.answer.get(sibling.payload_key, right)
            given = given if (given.dtype, given.shape) == (right.dtype, right.shape) else right
            for whole, piece in ((expected, right), (actual, given)):
                whole.reshape(-1)[positions(sibling)] = piece[sibling.content.selector].reshape(-1)
        return cls(expected, actual, siblings)

    @property
    def is_shuffled(self) -> bool:
        expected, actual = (np.sort(bits(tensor), None) for tensor in (self.expected, self.actual))
        return np.array_equal(expected, actual) and not same(self.expected, self.actual)


def rearranged(evidence: Evidence) -> Finding | None:
    """Every element is there once, in another order."""
    whole = Whole.of(evidence)
    if not whole.is_shuffled:
        return None
    permuted, swapped = _permuted(evidence, whole), _swapped(evidence, whole)
    if permuted and swapped:
        return None
    return permuted or swapped or _reordered(whole)


def foreign(evidence: Evidence) -> Finding | None:
    values, own = evidence.actual[evidence.wrong], Whole.of(evidence).expected
    if values.itemsize < 2 or np.isin(bits(values), bits(own)).any() or not evidence.target:
        return None
    for name, source in evidence.scene.sources.items():
        is_unrelated = source.dtype == own.dtype and not np.isin(bits(source), bits(own)).any()
        if is_unrelated and (locate(values, source) >= 0).all():
            return Finding("other_tensor", f"they hold elements of {name}")
    return None


def shifted(evidence: Evidence) -> Finding | None:
    """All came from the same distance away in one stored tensor."""
    expected, actual = evidence.expected[evidence.wrong], evidence.actual[evidence.wrong]
    # A few elements are always some distance from somewhere, and a closed shuffle is no shift.
    if (
        expected.itemsize < 2
        or (expected.size < 3 and not evidence.wrong.all())
        or Whole.of(evidence).is_shuffled
    ):
        return None
    for source in evidence.scene.sources.values():
        if source.dtype != expected.dtype:
            continue
        homes, origins = locate(expected, source), locate(actual, source)
        if (homes >= 0).all() and (origins >= 0).all() and len(set((origins - homes).tolist())) == 1:
            steps = np.subtract(*(np.unravel_index(p[0], source.shape) for p in (origins, homes))).tolist()
            return Finding("shifted", provenance(evidence) or f"they come from {steps} further on")
    return None


def provenance(evidence: Evidence) -> str:
    """Which fragments the wrong elements came from, if they came from others of the same tensor."""
    if not evidence.fragments or not evidence.target or not evidence.scene.only_moves:
        return ""
    source = evidence.scene.sources[evidence.target.logical_tensor_id]
    homes = evidence.places[evidence.wrong]
    origins = (
        locate(evidence.actual[evidence.wrong], source)
        if source.dtype == evidence.actual.dtype
        else -homes - 1
    )
    if (homes < 0).any() or (origins < 0).any():
        return ""
    held, due = evidence.holders[origins], evidence.holders[homes]
    if (held == due).any():
        return ""
    first, rightful = evidence.fragments[held[0]], evidence.fragments[due[0]]
    subject = "they hold" if len(set(held)) == len(set(due)) == 1 else "the first holds"
    return (
        f"{subject} fragment {first.fragment_id} ({first.payload_file}), where {rightful.fragment_id} belongs"
    )


def _permuted(evidence: Evidence, whole: Whole) -> Finding | None:
    partitions = {
        "the tensor": [Box.whole(whole.expected.shape)],
        "each target": [target.box for target in whole.targets],
        "each fragment": [fragment.box for fragment in evidence.fragments],
    }
    for what, boxes in partitions.items():
        pairs = [(whole.expected[box.selector], whole.actual[box.selector]) for box in boxes]
        changed = [pair for pair in pairs if not same(*pair)]
        if changed and all(_is_transposition(*pair) for pair in changed):
            return Finding("permuted", f"{what} has the right elements with its axes in another order")
    return None


def _is_transposition(expected: Array, actual: Array) -> bool:
    """Either way round, and whether or not it was then forced back into its shape."""
    return any(
        transposed.tobytes() == other.tobytes()
        for one, other in ((expected, actual), (actual, expected))
        for _, transposed in transpositions(one)
    )


def _swapped(evidence: Evidence, whole: Whole) -> Finding | None:
    """Whole pieces moved, each as one."""
    if not evidence.fragments or not evidence.scene.only_moves:
        return None
    destinations = locate(whole.expected, whole.actual).reshape(-1)
    partitions: list[list[Part]] = [[*evidence.fragments], [*whole.targets]]
    for parts in partitions:
        moves = [set((destinations[positions(part)] - positions(part)).tolist()) for part in parts]
        if (destinations >= 0).all() and all(len(move) <= 1 for move in moves):
            return Finding("shard_order", provenance(evidence))
    return None


def _reordered(whole: Whole) -> Finding | None:
    for axis, size in enumerate(whole.expected.shape):
        expected, actual = (
            sorted(np.take(tensor, index, axis).tobytes() for index in range(size))
            for tensor in (whole.expected, whole.actual)
        )
        if expected == actual:
            return Finding("reordered", f"the right slices are in another order along dimension {axis}")
    return None
