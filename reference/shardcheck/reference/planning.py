"""Which stored elements each target needs. Works on metadata alone."""

from collections.abc import Iterator, Mapping, Sequence
from operator import add, sub

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.fragments import Target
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
    if statements or companions:
        planner = Planner(statements, source_table(tensors), _target_table(targets), reverse, companions)
        return plan_with(planner, tensors, targets)
    for target in targets:
        name = target.logical_tensor_id
        if name not in tensors:
            raise Refusal(f"there is no tensor {name!r}{suggestion(name, tensors)}", "missing_tensor")
        check_target(target, tensors[name].info)
    return [
        TargetPlan(target, list(_copies(target, tensors[target.logical_tensor_id]))) for target in targets
    ]


def plan_with(
    planner: Planner, tensors: Mapping[str, StoredTensor], targets: Sequence[Target]
) -> list[TargetPlan]:
    """For targets that are known to agree with the planner's."""
    return [TargetPlan(target, list(_transformed_copies(target, planner, tensors))) for target in targets]


def _copies(target: Target, tensor: StoredTensor) -> Iterator[Copy]:
    for wanted in blocks_of(target):
        for shared, (fragment, stored) in tensor.index.meeting(wanted.box):
            yield Copy(fragment, stored.window(shared), wanted.window(shared))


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
