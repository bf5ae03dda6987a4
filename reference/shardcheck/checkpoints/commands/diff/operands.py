"""One side of a diff: a checkpoint, perhaps seen through statements, or a saved digest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.commands.digest import digest, is_digest_file, load_digest
from shardcheck.checkpoints.engine.conversion import converted, degrees_used
from shardcheck.checkpoints.engine.degrees import stored_degrees
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.formats.catalogue import open_checkpoint
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output, box_target, output_of
from shardcheck.contract.companion_rules import CompanionRule
from shardcheck.contract.errors import InputError
from shardcheck.reference.planning import plan_with


@dataclass
class Operand:
    path: Path
    # None for a saved digest, which also has no wholes.
    checkpoint: Checkpoint | None
    wholes: dict[str, Output]
    document: dict[str, Any]

    @property
    def tensors(self) -> dict[str, dict[str, Any]]:
        tensors: dict[str, dict[str, Any]] = self.document["tensors"]
        return tensors

    def hash(self, workers: Workers) -> None:
        if self.checkpoint:
            self.document = digest(self.checkpoint, workers, self.wholes)


def open_operand(path: Path) -> Operand:
    if is_digest_file(locate(path)):
        return Operand(path, None, {}, load_digest(locate(path)))
    checkpoint = open_checkpoint(path)
    return Operand(path, checkpoint, {name: checkpoint.whole(name) for name in checkpoint.tensors}, {})


def convert(
    operand: Operand,
    statements: Sequence[str],
    reverse: bool,
    like: Operand,
    companions: Sequence[CompanionRule] = (),
) -> list[dict[str, Any]]:
    """Take the statements' outputs in place of its tensors, and return the TP degrees that they used.

    Unless a fused macro says otherwise, its result is packed as the other side's tensor is.
    """
    if (checkpoint := operand.checkpoint) is None:
        hint = "put the checkpoint first, with --reverse if need be"
        raise InputError(f"{operand.path}: statements cannot be applied to a digest; {hint}")
    degrees = stored_degrees(like.checkpoint.tensors if like.checkpoint else {})
    conversion = converted(checkpoint, statements, reverse, companions, degrees)
    targets = [box_target(name, info) for name, info in conversion.outputs.items()]
    plans = plan_with(conversion, checkpoint.tensors, targets)
    operand.wholes = {plan.target.logical_tensor_id: output_of(plan, checkpoint.payloads) for plan in plans}
    return degrees_used(conversion)
