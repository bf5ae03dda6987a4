"""Which stored elements each target needs. Works on metadata alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from operator import add, sub
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.fragments import Fragment, Target
from shardcheck.reference.geometry import Block, Window, blocks_of, strides_of
from shardcheck.reference.transforms import Entry, Planner
from shardcheck.reference.validation import StoredTensor, check_target, check_unique
from shardcheck.statements import Sharded
from shardcheck.statements.plans import RESHAPE
from shardcheck.tensors.boxes import Box, Shape, TensorInfo
from shardcheck.tensors.dtypes import NUMPY

# For an axis that stacking or reshaping made.
NO_AXIS = -1


class Copy(NamedTuple):
    """Read a window of a fragment's payload, apply the operations in order, write a window of the target."""

    fragment: Fragment
    source: Window
    target: Window
    # A dtype name is a cast, and a tuple is a permutation of the axes. What they leave differs from the
    # target window at most in axes of extent 1.
    operations: tuple[str | tuple[int, ...], ...] = ()


class TargetPlan(NamedTuple):
    """The copies write no element twice. What they leave unwritten is zero."""

    target: Target
    copies: list[Copy]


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


def whole_copies(tensor: StoredTensor) -> list[Copy]:
    whole = Block(Box.whole(tensor.info.shape), 0, strides_of(tensor.info.shape))
    return [
        Copy(fragment, block.window(block.box), whole.window(block.box)) for fragment, block in tensor.blocks
    ]


def _copies(target: Target, tensor: StoredTensor) -> Iterator[Copy]:
    for wanted in blocks_of(target):
        for shared, (fragment, stored) in tensor.index.meeting(wanted.box):
            yield Copy(fragment, stored.window(shared), wanted.window(shared))


def _transformed_copies(
    target: Target, planner: Planner, tensors: Mapping[str, StoredTensor]
) -> Iterator[Copy]:
    for wanted in blocks_of(target):
        for entry in planner.plan(target.logical_tensor_id, wanted.box):
            operations, axes = _decoded(entry.operations, len(entry.source_box.extent))
            if RESHAPE in entry.operations:
                axes = _after_reshape(axes, entry)
            for shared, (fragment, stored) in tensors[entry.source].index.meeting(entry.source_box):
                # The last of each is for `NO_AXIS`.
                shifts, lengths = (*map(sub, shared.offset, entry.source_box.offset), 0), (*shared.extent, 1)
                offset = tuple(map(add, entry.target_box.offset, (shifts[axis] for axis in axes)))
                written = Box(offset, tuple(lengths[axis] for axis in axes))
                yield Copy(fragment, stored.window(shared), wanted.window(written), operations)


def _after_reshape(axes: Shape, entry: Entry) -> Shape:
    long = (axis for axis in axes if entry.source_box.extent[axis] > 1)
    return tuple(next(long) if length > 1 else NO_AXIS for length in entry.target_box.extent)


@lru_cache(maxsize=256)
def _decoded(spelt: tuple[str, ...], rank: int) -> tuple[tuple[str | Shape, ...], Shape]:
    """A plan's operations as `Copy` has them, and the source axis that each target axis comes from."""
    operations = tuple(
        text if text in NUMPY else tuple(map(int, re.findall("[0-9]+", text)))
        for text in spelt
        if text != RESHAPE
    )
    axes = tuple(range(rank))
    for operation in operations:
        if not isinstance(operation, str):
            axes = tuple(axes[axis] for axis in operation)
    return operations, axes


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
