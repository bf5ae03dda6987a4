"""Seeing one side of a diff through statements."""

from collections.abc import Sequence
from typing import Any

from shardcheck.checkpoints.engine.conversion import converted, degrees_used
from shardcheck.checkpoints.engine.degrees import stored_degrees
from shardcheck.checkpoints.tensors.outputs import box_target, output_of
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.operands import Operand
from shardcheck.contract.errors import InputError
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.reference.planning import plan_with


def convert(
    operand: Operand,
    statements: Sequence[str],
    reverse: bool,
    like: Operand,
    companions: Sequence[CompanionRule],
    selection: Selection,
) -> list[dict[str, Any]]:
    """Take the statements' outputs in place of its main tensors, and return the TP degrees that they used.

    Unless a fused macro says otherwise, its result is packed as the other side's tensor is.
    """
    if operand.parts is None:
        hint = "put the checkpoint first, with --reverse if need be"
        raise InputError(f"{operand.path}: statements cannot be applied to a digest; {hint}")
    if (main := operand.parts.main) is None:
        raise InputError(f"{operand.path}: has no main weights to apply statements to; give one of its parts")
    checkpoint, other = selection.view(main), like.parts and like.parts.main
    degrees = stored_degrees(selection.view(other).tensors if other else {})
    conversion = converted(checkpoint, statements, reverse, companions, degrees)
    targets = [box_target(name, info) for name, info in conversion.outputs.items()]
    plans = plan_with(conversion, checkpoint.tensors, targets)
    former = selection.former_names(main.tensors)
    operand.converted = {
        former(plan.target.logical_tensor_id): output_of(plan, checkpoint.payloads) for plan in plans
    }
    return degrees_used(conversion)
