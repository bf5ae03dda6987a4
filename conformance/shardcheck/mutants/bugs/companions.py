"""Mistakes in moving scales, optimizer moments and LoRA factors with their weights."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from shardcheck import reference
from shardcheck.authoring import oracle
from shardcheck.authoring.transforms import evaluate, table_of
from shardcheck.authoring.transforms.companions import Action, Follower, Followers
from shardcheck.contract.errors import Refusal
from shardcheck.corpus.features.opt_in import EVERYTHING
from shardcheck.kit.request import Request
from shardcheck.layouts.companion_rules import Attached, CompanionRule
from shardcheck.layouts.fragments import ReshardDocument, parse
from shardcheck.layouts.records import record
from shardcheck.mutants.bugs.statement_base import checked_tensors
from shardcheck.mutants.seeding import bug
from shardcheck.reference.validation import check_target
from shardcheck.statements import Step
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import Array, dtype_of

_MISPLACED = ("reordered", "shifted", "other_tensor", "shard_order", "permuted")


class CompanionMover(Followers):
    """A right implementation. A bug overrides a method of `Followers`."""

    features = EVERYTHING

    def __init__(self) -> None:
        super().__init__((), {})

    def reshard(self, request: Request) -> Mapping[str, Any]:
        document = parse(request.document, ReshardDocument)
        if not document.companions:
            return reference.reshard(request)
        arrays = checked_tensors(request, document)
        super().__init__(document.companions, arrays)
        sources, targets = (table_of(request.document[side]) for side in ("fragments", "targets"))
        made = evaluate(document.statements, arrays, sources, targets, document.reverse, self).tensors
        for target in document.targets:
            if (value := made.get(target.logical_tensor_id)) is None:
                raise Refusal(f"nothing makes {target.logical_tensor_id!r}", "missing_tensor")
            check_target(target, TensorInfo(value.shape, dtype_of(value)))
        return {
            t.payload_key: oracle.cut_target(made[t.logical_tensor_id], record(t)) for t in document.targets
        }

    def move(
        self,
        step: Step,
        rule: CompanionRule,
        operands: list[Follower],
        weights: list[Array],
        results: list[Array],
        act: Action,
    ) -> list[Follower]:
        right = super().move(step, rule, operands, weights, results, act)
        arrays = self.moved(step, [each.array for each in operands], [each.array for each in right])
        return [each._replace(array=array) for each, array in zip(right, arrays, strict=True)]

    def moved(self, step: Step, before: list[Array], after: list[Array]) -> list[Array]:
        return after


@bug("block-quantised", *_MISPLACED)
class ScalesNotTransposed(CompanionMover):
    """Transposes a weight, and leaves a square grid of scales as it was."""

    def moved(self, step: Step, before: list[Array], after: list[Array]) -> list[Array]:
        return before if step.op == "permute" and before[0].shape == after[0].shape else after


@bug("block-quantised", *_MISPLACED)
class ScalesFusedEndToEnd(CompanionMover):
    """Packs gate and up for each rank, and joins their scales one after the other."""

    def moved(self, step: Step, before: list[Array], after: list[Array]) -> list[Array]:
        return [np.concatenate(before, step.axis)] if step.op == "fused_ffn" and len(before) > 1 else after


@bug("block-quantised", *_MISPLACED)
class ScalesNotCut(CompanionMover):
    """Gives every expert of a stacked weight the scales of the first."""

    def moved(self, step: Step, before: list[Array], after: list[Array]) -> list[Array]:
        return after[:1] * len(after) if step.op == "unstack" else after


@bug("block-quantised", "unwritten")
class ScalesDroppedInSplit(CompanionMover):
    """Leaves the scales of all but the first part of a split unwritten."""

    def moved(self, step: Step, before: list[Array], after: list[Array]) -> list[Array]:
        return [after[0], *map(np.zeros_like, after[1:])] if step.op == "split" else after


@bug("block-quantised")
class CutsThroughBlocks(CompanionMover):
    """Gives each block the scale of its first row, and never asks whether the others share it."""

    def picks(self, weights: list[Array], axis: int, ratio: int, act: Action) -> list[Array]:
        extents = [weight.shape[axis] for weight in weights]
        starts = np.cumsum([1, *(-(-extent // ratio) for extent in extents)])
        blocks = [start + np.arange(extent) // ratio for start, extent in zip(starts, extents, strict=False)]
        return [each.ravel()[::ratio] for each in act([b.reshape((1,) * axis + (b.size,)) for b in blocks])]


@bug("block-quantised")
class JoinsUnderFirstScale(CompanionMover):
    """Joins weights that each have one scale, and keeps the first."""

    def first(self, arrays: list[Array], rule: CompanionRule) -> Array:
        return arrays[0]


@bug("statements", "other_tensor")
class MomentsSwapped(CompanionMover):
    """Stores a moved weight's first moment as its second, and the second as the first."""

    def named(self, bound: Collection[str]) -> dict[str, tuple[Attached, Array]]:
        found = super().named(bound)
        for key in [key for key in found if f"{key}_sq" in found]:
            found[key], found[f"{key}_sq"] = found[f"{key}_sq"], found[key]
        return found
