"""These rules find right values in wrong places. Fixture values are unique, so each shows its origin."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.engine import found_by
from shardcheck.compare.numbers import bits, same
from shardcheck.compare.pair import ArrayPair
from shardcheck.compare.rules import constants, layouts, slices
from shardcheck.judge.diagnosis.evidence import is_among
from shardcheck.judge.diagnosis.scene import Piece, locate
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
    def of(cls, piece: Piece) -> "Whole":
        scene, target = piece.scene, piece.target
        if not target:
            return cls(piece.expected, piece.actual, [])
        expected = np.zeros(target.global_shape, piece.expected.dtype)
        if piece.fragments and scene.only_moves:
            expected[...] = scene.sources[target.logical_tensor_id]
        actual = expected.copy()
        siblings = [t for t in scene.targets.values() if t.logical_tensor_id == target.logical_tensor_id]
        # Where targets overlap, the one under study is written last.
        for sibling in [*siblings, target]:
            right = scene.case.tensors[sibling.payload_key]
            given = scene.answer.get(sibling.payload_key, right)
            given = given if (given.dtype, given.shape) == (right.dtype, right.shape) else right
            for whole, held in ((expected, right), (actual, given)):
                whole.reshape(-1)[positions(sibling)] = held[sibling.content.selector].reshape(-1)
        return cls(expected, actual, siblings)

    @property
    def is_shuffled(self) -> bool:
        expected, actual = (np.sort(bits(tensor), None) for tensor in (self.expected, self.actual))
        return np.array_equal(expected, actual) and not same(self.expected, self.actual)


def rearranged(piece: Piece) -> Finding | None:
    """Every element is there once, in another order."""
    whole = Whole.of(piece)
    if not whole.is_shuffled:
        return None
    permuted, swapped = _permuted(piece, whole), _swapped(piece, whole)
    if permuted and swapped:
        return Finding("", "is transposed, or has its shards in another order")
    return permuted or swapped or found_by(slices.rearranged, ArrayPair(whole.expected, whole.actual))


def foreign(piece: Piece) -> Finding | None:
    values, own = piece.actual[piece.wrong], Whole.of(piece).expected
    if values.itemsize < 2 or np.isin(bits(values), bits(own)).any() or not piece.target:
        return None
    for name, source in piece.scene.sources.items():
        is_unrelated = source.dtype == own.dtype and not np.isin(bits(source), bits(own)).any()
        if is_unrelated and (locate(values, source) >= 0).all():
            return Finding("other_tensor", f"holds elements of {name}")
    return None


def shifted(piece: Piece) -> Finding | None:
    """All came from the same distance away in one stored tensor."""
    expected, actual = piece.expected[piece.wrong], piece.actual[piece.wrong]
    # A few elements are always some distance from somewhere, and a closed shuffle is no shift.
    if expected.itemsize < 2 or (expected.size < 3 and not piece.wrong.all()) or Whole.of(piece).is_shuffled:
        return None
    for source in piece.scene.sources.values():
        if source.dtype != expected.dtype:
            continue
        homes, origins = locate(expected, source), locate(actual, source)
        if (homes >= 0).all() and (origins >= 0).all() and len(set((origins - homes).tolist())) == 1:
            steps = np.subtract(*(np.unravel_index(p[0], source.shape) for p in (origins, homes))).tolist()
            return Finding("shifted", provenance(piece) or f"holds elements from {steps} further on")
    return None


def ahead_of_padding(piece: Piece) -> Finding | None:
    if piece.padding()[piece.wrong].any() and Whole(piece.expected, piece.actual, []).is_shuffled:
        return Finding("shifted", "has its elements where the target's padding belongs")
    return None


def scaled(piece: Piece) -> Finding | None:
    """Fixture values count upwards, so a multiple of them may look like another tensor's."""
    found = found_by(partial(constants.scaled_or_shifted, least_values=3), piece)
    if found and found.cause == "offset":
        # Among bytes, a shift cannot be told from a number that was added.
        return found._replace(cause="") if piece.expected.itemsize == 1 else None
    return found


def provenance(piece: Piece) -> str:
    """Which fragments the wrong elements came from, if they came from others of the same tensor."""
    if not piece.fragments or not piece.target or not piece.scene.only_moves:
        return ""
    source = piece.scene.sources[piece.target.logical_tensor_id]
    homes = piece.places[piece.wrong]
    origins = locate(piece.actual[piece.wrong], source) if source.dtype == piece.actual.dtype else -homes - 1
    if (homes < 0).any() or (origins < 0).any():
        return ""
    held, due = piece.holders[origins], piece.holders[homes]
    if (held == due).any():
        return ""
    first, rightful = piece.fragments[held[0]], piece.fragments[due[0]]
    subject = "holds" if len(set(held)) == len(set(due)) == 1 else "begins with"
    return (
        f"{subject} fragment {first.fragment_id} ({first.payload_file}), where {rightful.fragment_id} belongs"
    )


def _permuted(piece: Piece, whole: Whole) -> Finding | None:
    partitions = {
        "the tensor": [Box.whole(whole.expected.shape)],
        "each target": [target.box for target in whole.targets],
        "each fragment": [fragment.box for fragment in piece.fragments],
    }
    for what, boxes in partitions.items():
        pairs = [(whole.expected[box.selector], whole.actual[box.selector]) for box in boxes]
        changed = [ArrayPair(*pair) for pair in pairs if not same(*pair)]
        if changed and all(layouts.transposed_in_memory(pair.a, pair.b) for pair in changed):
            return Finding("permuted", f"is wrong since {what} has its axes in another order")
    return None


def _swapped(piece: Piece, whole: Whole) -> Finding | None:
    """Whole pieces moved, each as one."""
    if not piece.fragments or not piece.scene.only_moves:
        return None
    destinations = locate(whole.expected, whole.actual).reshape(-1)
    partitions: list[list[Part]] = [[*piece.fragments], [*whole.targets]]
    for parts in partitions:
        moves = [set((destinations[positions(part)] - positions(part)).tolist()) for part in parts]
        if (destinations >= 0).all() and all(len(move) <= 1 for move in moves):
            return Finding("shard_order", provenance(piece) or "holds another target's elements")
    return None


def leaked_padding(piece: Piece) -> Finding | None:
    """Fixtures fill padding with a value that no tensor has."""
    scene, actual = piece.scene, piece.actual
    # In narrower dtypes, a few values are soon all used, and so none of them proves anything.
    if "source_padding" not in scene.case.features or actual.itemsize < 2:
        return None
    data = [*scene.sources.values(), *scene.case.tensors.values()]
    leaked = is_among(actual, [payload for _, payload in scene.fragments]) & ~is_among(actual, data)
    if leaked.any() and not (piece.is_comparable and piece.padding()[piece.wrong].all()):
        return Finding("padding_leaked", f"has {leaked.sum()} elements of the stored padding")
    return None
