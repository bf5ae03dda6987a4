"""Which stored elements each target needs. Works on metadata alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import add, sub

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.fragments import Target
from shardcheck.reference.box_index import BoxIndex
from shardcheck.reference.copies import Copy, TargetPlan
from shardcheck.reference.geometry import blocks_of
from shardcheck.reference.transforms import Planner
from shardcheck.reference.transforms.pieces import source_of
from shardcheck.reference.validation import StoredTensor, check_target, check_unique
from shardcheck.statements import Sharded
from shardcheck.tensors.boxes import Box, TensorInfo
from shardcheck.tensors.dtypes import NUMPY


def plan_targets(
    tensors: Mapping[str, StoredTensor],
    targets: Sequence[Target],
    statements: Sequence[str] = (),
    reverse: bool = False,
    companions: Sequence[CompanionRule] = (),
) -> list[TargetPlan]:
    check_unique("target payload_key", (target.payload_key for target in targets))
    planner = None
    if statements or companions:
        planner = Planner(statements, source_table(tensors), _target_table(targets), reverse, companions)
    return plan_with(planner, tensors, targets)


def plan_with(
    planner: Planner | None, tensors: Mapping[str, StoredTensor], targets: Sequence[Target]
) -> list[TargetPlan]:
    plans = [TargetPlan(target, []) for target in targets]
    for number, copy in copies_for(planner, tensors, targets):
        plans[number].copies.append(copy)
    return plans


def copies_for(
    planner: Planner | None, tensors: Mapping[str, StoredTensor], targets: Sequence[Target]
) -> Iterator[tuple[int, Copy]]:
    """Each with its target's number. If there is a planner, the targets must agree with its own."""
    if planner is None:
        return _plain_copies(tensors, targets)
    return (
        (n, copy)
        for n, target in enumerate(targets)
        for copy in _transformed_copies(target, planner, tensors)
    )


def _plain_copies(
    tensors: Mapping[str, StoredTensor], targets: Sequence[Target]
) -> Iterator[tuple[int, Copy]]:
    """Each stored block looks for its targets, which are most often the fewer."""
    numbers = defaultdict(list)
    for number, target in enumerate(targets):
        name = target.logical_tensor_id
        if name not in tensors:
            raise Refusal(f"there is no tensor {name!r}{suggestion(name, tensors)}", "missing_tensor")
        check_target(target, tensors[name].info)
        numbers[name].append(number)
    for name, own in numbers.items():
        index = BoxIndex([(block.box, (n, block)) for n in own for block in blocks_of(targets[n])])
        for fragment, stored in tensors[name].blocks():
            for shared, (number, wanted) in index.meeting(stored.box):
                yield number, Copy(fragment, stored.window(shared), wanted.window(shared))


def _transformed_copies(
    target: Target, planner: Planner, tensors: Mapping[str, StoredTensor]
) -> Iterator[Copy]:
    for wanted in blocks_of(target):
        for piece, written, read in planner.pieces(target.logical_tensor_id, wanted.box):
            casts = tuple(each for each in piece.operations if each in NUMPY)
            for shared, (fragment, stored) in tensors[source_of(piece)].index.meeting(read):
                shifts = tuple(map(sub, shared.offset, read.offset))
                offset = map(
                    add, written.offset, (0 if axis is None else shifts[axis] for axis in piece.axes)
                )
                extent = (1 if axis is None else shared.extent[axis] for axis in piece.axes)
                place = wanted.window(Box(tuple(offset), tuple(extent)))
                yield Copy(fragment, stored.window(shared), place, piece.axes, casts)


def source_table(tensors: Mapping[str, StoredTensor]) -> dict[str, Sharded]:
    return {
        name: Sharded(*tensor.info, [group[0].box for group in tensor.groups])
        for name, tensor in tensors.items()
    }


def _target_table(targets: Sequence[Target]) -> dict[str, Sharded]:
    found: dict[str, tuple[TensorInfo, list[Box]]] = {}
    for target in targets:
        info, boxes = found.setdefault(
            target.logical_tensor_id, (TensorInfo(target.global_shape, target.dtype), [])
        )
        check_target(target, info)
        boxes.append(target.box)
    return {name: Sharded(*info, boxes) for name, (info, boxes) in found.items()}
