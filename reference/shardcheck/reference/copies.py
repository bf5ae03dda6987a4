"""What a plan is made of: copies from windows of fragments to windows of a target."""

from typing import NamedTuple

from shardcheck.layouts.fragments import Fragment, Target
from shardcheck.reference.geometry import Block, Window, strides_of
from shardcheck.reference.validation import StoredTensor
from shardcheck.tensors.boxes import Box


class Copy(NamedTuple):
    """Read a window of a fragment's payload, cast it to each dtype in turn, write a window of the target."""

    fragment: Fragment
    source: Window
    target: Window
    # If the two windows differ in their axes: the source's that runs along each of the target's.
    axes: tuple[int | None, ...] | None = None
    casts: tuple[str, ...] = ()


class TargetPlan(NamedTuple):
    """The copies write no element twice. What they leave unwritten is zero."""

    target: Target
    copies: list[Copy]


def whole_copies(tensor: StoredTensor) -> list[Copy]:
    whole = Block(Box.whole(tensor.info.shape), 0, strides_of(tensor.info.shape))
    return [
        Copy(fragment, block.window(block.box), whole.window(block.box))
        for fragment, block in tensor.blocks()
    ]
