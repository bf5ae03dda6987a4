"""Mistakes in the fused macros."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from shardcheck.authoring.transforms.degrees import Degrees
from shardcheck.layouts.fragments import ReshardDocument
from shardcheck.mutants.bugs.statement_base import Converter
from shardcheck.mutants.seeding import bug
from shardcheck.statements import Step
from shardcheck.tensors.dtypes import Array

# Seen from one target, parts in the wrong order may be any of these.
_MISPLACED = ("reordered", "shifted", "other_tensor", "shard_order")


@bug("fused-order", *_MISPLACED)
class QkvEndToEnd(Converter):
    """Lays out fused_qkv as all of Q, then K, then V."""

    def groups(self, step: Step) -> int:
        return 1


@bug("fused-order", *_MISPLACED)
class SourceDegreeIgnored(Converter):
    """Joins the shards of a fused tensor and then cuts it as if one rank had saved it."""

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        return super().fuse(step, operands, axis, ts if step.op == "fused_qkv" else 1, td)


@bug("fused-order", *_MISPLACED)
class TargetDegreeIgnored(Converter):
    """Packs for one rank, and leaves the target to cut that."""

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        return super().fuse(step, operands, axis, ts, td if step.op in ("fused_qkv", "fused_qkv_tp") else 1)


@bug("fused-order", *_MISPLACED)
class DegreesSwapped(Converter):
    """From fused to fused, unpacks by the target's degree and packs by the source's."""

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        repacks = len(step.inputs) == len(step.outputs) and step.op != "fused_qkv_tp"
        return super().fuse(step, operands, axis, *((td, ts) if repacks else (ts, td)))


@bug("fused-order", *_MISPLACED)
class UpBeforeGate(Converter):
    """Fuses up ahead of gate."""

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        return super().fuse(step, operands[::-1] if step.op == "fused_ffn" else operands, axis, ts, td)


@bug("fused-order", *_MISPLACED)
class BiasNotRepacked(Converter):
    """Repacks fused weights, and treats their biases as plain vectors."""

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        plain = operands[0].ndim == 1 and step.op in ("fused_ffn", "fused_qkv_old")
        return super().fuse(step, operands, axis, *((1, 1) if plain else (ts, td)))


@bug("fused-order", *_MISPLACED)
class SharedHeadsInTurn(Converter):
    """With more ranks than KV heads, tiles the heads (0 1 0 1) instead of repeating them (0 0 1 1)."""

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        copies = td // self.groups(step)
        if step.op == "fused_qkv_tp" and copies > 1 and len(operands) == 3:
            operands = [operands[0], *(np.concatenate([part] * copies, axis) for part in operands[1:])]
            step = msgspec.structs.replace(step, num_key_value_groups=td)
        return super().fuse(step, operands, axis, ts, td)


@bug("fused-order", *_MISPLACED)
class TemporaryHasOneRank(Converter):
    """Looks for the shards of a fused tensor only under the name that the statement gives."""

    def apply(self, step: Step, operands: list[Array], degrees: Degrees, position: int) -> list[Array]:
        return super().apply(step, operands, replace(degrees, steps=[step]), 0)


@bug("fused-order", *_MISPLACED, "permuted")
class FusedAxisDefaultsToZero(Converter):
    """Fuses along axis 0 where a statement gives no axis."""

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        return [
            msgspec.structs.replace(step, axis=0)
            if step.op.startswith("fused") and "axis" not in document.statements[step.statement]
            else step
            for step in super().steps(document, sources, targets)
        ]


@bug("replicas", *_MISPLACED, "replicas_joined")
class ReplicasCountAsTp(Converter):
    """Takes the number of a fused source's fragments for its TP degree."""

    def run(self, degrees: Degrees, arrays: Mapping[str, Array], suffix: str) -> Any:
        self.sources = degrees.sources
        return super().run(degrees, arrays, suffix)

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        if step.op != "fused_qkv" and len(operands) == 1 and step.inputs[0] in self.sources:
            ts = len(self.sources[step.inputs[0]].shards)
        return super().fuse(step, operands, axis, ts, td)
