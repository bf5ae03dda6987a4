"""Mistakes in the statements that change shapes, and in stated TP degrees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from shardcheck.authoring.transforms import shaping, table_of
from shardcheck.authoring.transforms.degrees import Degrees
from shardcheck.authoring.transforms.running import check_packed_axis
from shardcheck.corpus.features.opt_in import EVERYTHING
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import ReshardDocument
from shardcheck.mutants.bugs.statement_base import Converter
from shardcheck.mutants.seeding import bug
from shardcheck.statements import Step, expand
from shardcheck.tensors.dtypes import Array

_MISPLACED = ("reordered", "shifted", "other_tensor", "shard_order", "permuted")


class Shaper(Converter):
    """A right implementation that declares these statements."""

    features = tuple(name for name in EVERYTHING if name != "companions")

    def reshard(self, request: Request) -> Mapping[str, Any]:
        self.document = request.document
        return super().reshard(request)

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        shapes = table_of(self.document["fragments"])
        return [
            self.step(step) for step in expand(document.statements, shapes, targets, document.reverse).steps
        ]

    def step(self, step: Step) -> Step:
        return step

    def apply(self, step: Step, operands: list[Array], degrees: Degrees, position: int) -> list[Array]:
        check_packed_axis(step, operands[0], operands[0].ndim)
        if step.op in shaping.STEPS:
            return self.shape(step, operands, step.axis or 0)
        return super().apply(step, operands, degrees, position)

    def shape(self, step: Step, operands: list[Array], axis: int) -> list[Array]:
        return shaping.STEPS[step.op](step, operands, axis)


@bug("local-index", *_MISPLACED)
class ExpertsStackedByName(Shaper):
    """Stacks in the order of the names, so that expert 10 comes before expert 2."""

    def step(self, step: Step) -> Step:
        return replace(step, inputs=tuple(sorted(step.inputs))) if step.op == "stack" else step


@bug("axis-order", *_MISPLACED)
class StackedInFront(Shaper):
    """Stacks along axis 0, and reshapes the result to what the axis calls for."""

    def shape(self, step: Step, operands: list[Array], axis: int) -> list[Array]:
        right = super().shape(step, operands, axis)
        return [np.stack(operands).reshape(right[0].shape)] if step.op == "stack" else right


@bug("axis-order", *_MISPLACED)
class ReshapesMemory(Shaper):
    """Reshapes a transposed tensor in the order in which it is stored."""

    def shape(self, step: Step, operands: list[Array], axis: int) -> list[Array]:
        return super().shape(step, [operands[0].ravel("K")] if step.op == "reshape" else operands, axis)


@bug("padding", *_MISPLACED, "unwritten")
class SpansStartAtZero(Shaper):
    """Slices and pads only at the end."""

    def step(self, step: Step) -> Step:
        return replace(step, start=0, stop=step.stop - step.start) if step.start and step.stop else step


@bug("validation")
class SliceClipped(Shaper):
    """Clips a slice that leaves its tensor, as Python does."""

    def shape(self, step: Step, operands: list[Array], axis: int) -> list[Array]:
        if step.op == "slice":
            step = replace(step, stop=min(step.stop or 0, operands[0].shape[axis]))
        return super().shape(step, operands, axis)


@bug("fused-order", *_MISPLACED)
class InterleavedEndToEnd(Shaper):
    """Joins gate and up one after the other where their columns should alternate."""

    def step(self, step: Step) -> Step:
        return replace(step, op="concat", sizes=None) if step.op == "interleave" else step


@bug("fused-order", *_MISPLACED)
class RunsOfOne(Shaper):
    """Deals out single rows, whatever the length of a run."""

    def step(self, step: Step) -> Step:
        equal_runs = step.op == "deinterleave" and len(set(step.sizes or ())) == 1
        return replace(step, sizes=(1,) * len(step.outputs)) if equal_runs else step


@bug("uneven-shards", *_MISPLACED)
class UnequalPartsFromTheEnd(Shaper):
    """Gives each part its size, but cuts the first from the end."""

    def step(self, step: Step) -> Step:
        if step.op == "split" and step.sizes:
            return replace(step, outputs=step.outputs[::-1], sizes=step.sizes[::-1])
        return step


@bug("fused-order", *_MISPLACED)
class StatedDegreesIgnored(Shaper):
    """Counts the stored chunks even where a statement gives the degree."""

    def step(self, step: Step) -> Step:
        return replace(step, source_degree=None, target_degree=None)
