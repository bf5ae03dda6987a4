"""One side of a diff: a checkpoint, perhaps seen through statements, or a saved digest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.digest import is_digest_file, load_digest, stored_at
from shardcheck.commands.survey import TENSOR_TABLES, selected, survey
from shardcheck.opening.parts.discovery import Parts, main_part, open_parts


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
