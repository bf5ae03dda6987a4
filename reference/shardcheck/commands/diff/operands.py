"""One side of a diff: a checkpoint, perhaps seen through statements, or a saved digest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.conversion import converted, degrees_used
from shardcheck.checkpoints.engine.degrees import stored_degrees
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output, box_target, output_of
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.digest import is_digest_file, load_digest, stored_at
from shardcheck.commands.survey import TENSOR_TABLES, selected, survey
from shardcheck.contract.errors import InputError
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.opening.parts.discovery import Parts, main_part, open_parts
from shardcheck.reference.planning import plan_with


@dataclass
class Operand:
    path: str | Path
    # None for a saved digest, which also has no wholes.
    parts: Parts | None
    document: dict[str, Any]
    # What statements made of its main part.
    converted: dict[str, Output] | None = None
    # These two cover all its parts, once they are chosen. A tensor has a sha256 only once it is hashed.
    wholes: dict[str, Output] = field(default_factory=dict)
    tensors: dict[str, dict[str, Any]] = field(default_factory=dict)

    def survey(self) -> dict[str, Any]:
        if self.parts:
            self.document = survey(self.parts, self.path, self.converted)
        return self.document

    def choose(self, selection: Selection) -> None:
        self.document = selected(self.document, selection, self.path)
        self.tensors = {name: each for table in TENSOR_TABLES for name, each in self.document[table].items()}
        if self.parts:
            self.wholes = {
                name: each[1] for table in TENSOR_TABLES for name, each in self.document[table].items()
            }
            # Tensors that are alike share an entry, so none is changed in place.
            entry = cache(lambda dtype, shape: {"dtype": dtype, "shape": list(shape)})
            self.tensors = {name: entry(t.dtype, t.global_shape) for name, (t, _) in self.wholes.items()}

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return list(self.parts.checkpoints) if self.parts else []

    def in_stored_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: stored_at(self.wholes[name]))

    def hash(self, workers: Workers, names: Iterable[str]) -> None:
        wanted = self.in_stored_order({name for name in names if "sha256" not in self.tensors[name]})
        hashes = workers.sha256("Hashing", [self.wholes[name] for name in wanted])
        for name, sha256 in zip(wanted, hashes, strict=True):
            self.tensors[name] = self.tensors[name] | {"sha256": sha256}


def open_operands(paths: Sequence[str | Path], selection: Selection) -> tuple[list[Operand], bool]:
    """Also whether only their main weights can be compared, since one is a digest without `parts`."""
    saved = {path: load_digest(locate(path)) for path in paths if is_digest_file(locate(path))}
    if all("parts" in document for document in saved.values()):
        return [
            Operand(p, None, saved[p]) if p in saved else Operand(p, open_parts(p, selection), {})
            for p in paths
        ], False
    return [
        Operand(p, None, _main_tensors(saved[p])) if p in saved else Operand(p, main_part(p), {})
        for p in paths
    ], True


def _main_tensors(document: Mapping[str, Any]) -> dict[str, Any]:
    others = {name for part in document.get("parts", {}).values() for name in part["names"]}
    tensors = {name: tensor for name, tensor in document["tensors"].items() if name not in others}
    return {"tensors": tensors, "not_tensors": document.get("not_tensors", [])}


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
