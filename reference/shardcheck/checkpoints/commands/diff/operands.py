"""One side of a diff: a checkpoint, perhaps seen through statements, or a saved digest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.commands.digest import digest, is_digest_file, load_digest
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.formats.catalogue import open_checkpoint
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output, box_target, joined, output_of, plain_boxes
from shardcheck.contract.boxes import Box, TensorInfo
from shardcheck.contract.errors import InputError
from shardcheck.contract.fragments import Target
from shardcheck.contract.layout import ExplicitBox, Layout
from shardcheck.reference.planning import plan_outputs, plan_targets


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


def convert(operand: Operand, statements: Sequence[str], reverse: bool, like: Operand) -> None:
    """Take the statements' outputs in place of its tensors.

    The fused macros depend on how their result is cut, so it is cut as the other side's tensors are.
    """
    if operand.checkpoint is None:
        hint = "put the checkpoint first, with --reverse if need be"
        raise InputError(f"{operand.path}: statements cannot be applied to a digest; {hint}")
    cuts = _cuts(like)
    boxes = tuple(ExplicitBox(name, 0, *box) for name, (_, found) in cuts.items() for box in found)
    infos = plan_outputs(operand.checkpoint.tensors, statements, Layout(box=boxes), reverse)
    targets: list[Target] = []
    for name, info in infos.items():
        other, found = cuts.get(name, (None, []))
        for box in found if other and other.shape == info.shape else [Box.whole(info.shape)]:
            targets.append(box_target(name, info, box, key=str(len(targets))))
    parts: dict[str, list[Output]] = {name: [] for name in infos}
    for plan in plan_targets(operand.checkpoint.tensors, targets, statements, reverse):
        parts[plan.target.logical_tensor_id] += plain_boxes(output_of(plan, operand.checkpoint.payloads))
    operand.wholes = {name: joined(name, info, parts[name]) for name, info in infos.items()}


def _cuts(operand: Operand) -> dict[str, tuple[TensorInfo, list[Box]]]:
    """The boxes of each tensor that is cut, if they tile it without their flat ranges."""
    cuts = {}
    for name, tensor in operand.checkpoint.tensors.items() if operand.checkpoint else ():
        boxes = sorted({fragment.box for fragment, _ in tensor.blocks})
        if len(boxes) > 1 and sum(box.size for box in boxes) == Box.whole(tensor.info.shape).size:
            cuts[name] = tensor.info, boxes
    return cuts
