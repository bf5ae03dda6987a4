"""Which stored elements each target needs. Works on metadata alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.fragments import Fragment, Target
from shardcheck.contract.text import suggestion
from shardcheck.reference.geometry import Window, blocks_of
from shardcheck.reference.validation import StoredTensor, check_target, check_unique


class Copy(NamedTuple):
    """Read a window of a fragment's payload, apply the operations in order, write a window of the target."""

    fragment: Fragment
    source: Window
    target: Window
    # A dtype name is a cast, and a tuple is a permutation of the axes.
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
) -> list[TargetPlan]:
    check_unique("target payload_key", (target.payload_key for target in targets))
    if statements:
        raise Unsupported("statements")
    for target in targets:
        name = target.logical_tensor_id
        if name not in tensors:
            raise Refusal(f"there is no tensor {name!r}{suggestion(name, tensors)}", "missing_tensor")
        check_target(target, tensors[name].info)
    return [
        TargetPlan(target, list(_copies(target, tensors[target.logical_tensor_id]))) for target in targets
    ]


def _copies(target: Target, tensor: StoredTensor) -> Iterator[Copy]:
    for wanted in blocks_of(target):
        for shared, (fragment, stored) in tensor.index.meeting(wanted.box):
            yield Copy(fragment, stored.window(shared), wanted.window(shared))
