"""What is wrong with a request's records, and what a library must be told to be able to notice it.

Nothing here is a verdict. It only decides whether a case can fairly be put to a library.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from shardcheck.kit.padding import check_size
from shardcheck.layouts.fragments import Fragment, Part, Target
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.positions import joined, positions
from shardcheck.tensors.dtypes import Array

Sight = Literal["files", "file_list", "boxes", "replicas", "targets"]


class Flaw(NamedTuple):
    # None if no library is told.
    needs: Sight | None
    reason: str


DAMAGED_FILE = Flaw("files", "the library is not given the damaged file")
STRAY_FILE = Flaw("file_list", "the library's format has no list of files")
GAP = Flaw("boxes", "the library is not told the stored boxes, which leave a gap")
BAD_BOXES = Flaw("boxes", "the library is not told the stored boxes, which overlap or disagree")
BAD_FLAT_RANGE = Flaw(None, "the library is not told that a flat range leaves its box")
REPEATED_BOX = Flaw(None, "the library is not told that two equal boxes are not replicas")
REPLICA_COUNT = Flaw(None, "the library is not told how many replicas there are")
UNEQUAL_REPLICAS = Flaw("replicas", "the library is given only one of the replicas that differ")
BROKEN_TIE = Flaw(None, "the library is not told of ties")
UNKNOWN_TARGET = Flaw("targets", "the library is not told which tensors are wanted")
BAD_TARGET = Flaw("targets", "the library is not told the shapes, dtypes and boxes that are wanted")


def place_of(part: Part) -> Hashable:
    return part.logical_tensor_id, part.box, part.flat_range


def leaves_tensor(part: Part) -> bool:
    return any(stop > size for stop, size in zip(part.box.stop, part.global_shape, strict=True))


def leaves_box(part: Part) -> bool:
    return part.flat_range is not None and part.flat_range[1] > part.box.size


def box_flaws(fragments: Sequence[Fragment]) -> Iterator[Flaw]:
    for siblings in grouped(fragments, lambda f: f.logical_tensor_id):
        if len({(f.global_shape, f.dtype) for f in siblings}) > 1 or any(map(leaves_tensor, siblings)):
            yield BAD_BOXES
        elif any(map(leaves_box, siblings)):
            yield BAD_FLAT_RANGE
        else:
            yield from _coverage([same[0] for same in grouped(siblings, place_of)])


def replica_flaws(fragments: Sequence[Fragment], contents: Mapping[str, Array]) -> Iterator[Flaw]:
    """`contents` are by fragment_id, and lack what is lost."""
    for same in grouped(fragments, place_of):
        groups = grouped(same, lambda f: f.replica.group_id or (f.fragment_id,))
        if len(groups) > 1 and same[0].content.size:
            yield REPEATED_BOX
        for group in groups:
            members = sorted((f.replica.member_index, f.replica.member_count) for f in group)
            if members != [(index, len(group)) for index in range(len(group))]:
                yield REPLICA_COUNT
            if len({contents[f.fragment_id].tobytes() for f in group if f.fragment_id in contents}) > 1:
                yield UNEQUAL_REPLICAS


def tie_flaws(fragments: Sequence[Fragment], contents: Mapping[str, Array]) -> Iterator[Flaw]:
    """Only for fragments that have no other flaw."""
    tensors = grouped(fragments, lambda f: f.logical_tensor_id)
    if any(len({(f.tie_group_id, f.shared_storage_id) for f in siblings}) > 1 for siblings in tensors):
        yield BROKEN_TIE
    tied = [siblings for siblings in tensors if siblings[0].tie_group_id is not None]
    for group in grouped(tied, lambda siblings: siblings[0].tie_group_id):
        if len(group) < 2 or len({_identity(siblings, contents) for siblings in group}) > 1:
            yield BROKEN_TIE


def target_flaws(targets: Sequence[Target], fragments: Sequence[Fragment] | None) -> Iterator[Flaw]:
    """Without `fragments`, a mapping lies between the two sides, and targets are checked by themselves."""
    stored = defaultdict(set)
    for fragment in fragments or ():
        stored[fragment.logical_tensor_id].add((fragment.global_shape, fragment.dtype))
    for siblings in grouped(targets, lambda target: target.logical_tensor_id):
        name, kinds = siblings[0].logical_tensor_id, {(t.global_shape, t.dtype) for t in siblings}
        if fragments is not None and name not in stored:
            yield UNKNOWN_TARGET
        elif any(map(leaves_box, siblings)):
            yield BAD_FLAT_RANGE
        # Where fragments disagree, a target that fits one of them is not at fault.
        elif len(kinds) > 1 or not kinds <= stored.get(name, kinds) or any(map(leaves_tensor, siblings)):
            yield BAD_TARGET


def _coverage(distinct: Sequence[Fragment]) -> Iterator[Flaw]:
    shape = distinct[0].global_shape
    held = sum(fragment.content.size for fragment in distinct)
    if held != math.prod(shape):
        yield GAP if held < math.prod(shape) else BAD_BOXES
    elif held and len(distinct) > 1:
        check_size(shape)
        covered = np.zeros(held, bool)
        for fragment in distinct:
            covered[positions(fragment)] = True
        if not covered.all():
            yield BAD_BOXES


def _identity(siblings: Sequence[Fragment], contents: Mapping[str, Array]) -> Hashable:
    check_size(shape := siblings[0].global_shape)
    whole = joined([(fragment, contents[fragment.fragment_id]) for fragment in siblings])
    return shape, whole.dtype, whole.tobytes()
