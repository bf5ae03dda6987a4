"""A digest of what the tensors are, whatever their format or layout."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.verification import verified
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.survey import TENSOR_TABLES, check_chosen, selected, survey
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import clean
from shardcheck.opening.parts.discovery import Parts, open_parts
from shardcheck.tensors.digests import digest_json


def digest(
    checkpoint: Checkpoint, workers: Workers | None = None, wholes: Mapping[str, Output] | None = None
) -> dict[str, Any]:
    """The `digest` and `tensors` of one checked part. `wholes` are tensors to take in place of its own."""
    workers = workers or Workers()
    if wholes is None:
        wholes = {name: checkpoint.whole(name) for name in checkpoint.tensors}
    names = sorted(wholes, key=lambda name: stored_at(wholes[name]))
    outputs = [wholes[name] for name in names]
    with verified(checkpoint, workers, zip(outputs, workers.deal(outputs), strict=True)):
        hashes = workers.sha256("Hashing", outputs)
    tensors = {
        name: {"dtype": target.dtype, "shape": list(target.global_shape), "sha256": sha256}
        for name, (target, _), sha256 in sorted(zip(names, outputs, hashes, strict=True))
    }
    return {"digest": digest_json(tensors), "tensors": tensors}


def digest_parts(path: str | Path, selection: Selection, workers: Workers) -> dict[str, Any]:
    """What schemas/digest.schema.json describes."""

    def plan() -> tuple[Parts, dict[str, Any]]:
        parts = open_parts(path, selection)
        document = selected(survey(parts, path), selection, path)
        check_chosen(selection, document)
        return parts, document

    document = hashed(*workers.ranks.own(plan), workers)
    return {key: value for key, value in document.items() if value or key in ("tensors", "parts")}


def hashed(parts: Parts, document: Mapping[str, Any], workers: Workers) -> dict[str, Any]:
    """A survey with its tensors described. Every part is checked, also one of which nothing is wanted."""
    wanted: dict[int, dict[str, Output]] = defaultdict(dict)
    for table in TENSOR_TABLES:
        for name, (checkpoint, whole) in document[table].items():
            wanted[id(checkpoint)][name] = whole
    described: dict[str, Any] = {}
    for checkpoint in parts.checkpoints:
        described |= digest(checkpoint, workers, wanted[id(checkpoint)])["tensors"]
    tables = {table: {name: described[name] for name in sorted(document[table])} for table in TENSOR_TABLES}
    return {"version": 1, "digest": digest_json(tables["tensors"]), **document, **tables}


def is_digest_file(path: Location) -> bool:
    """JSON text has no zero bytes, and the length that starts a safetensors file has several."""
    if path.kind() != "file":
        return False
    file = SourceFile(path)
    lead = clean(file.read(0, min(file.size, 64)))
    return path.name.endswith(".json") or (lead.lstrip().startswith(b"{") and b"\0" not in lead)


def load_digest(path: Location) -> dict[str, Any]:
    document: dict[str, Any] = SourceFile(path).json()
    schemas.validate(document, "digest", path)
    if document["digest"] != digest_json(document["tensors"]):
        raise InputError(f"{path}: digest: does not match `tensors`; the file was edited or damaged")
    return document


def stored_at(output: Output) -> tuple[str, int]:
    """Going by this order reads files from front to back."""
    return min(((move.payload.file.name, move.payload.start) for move in output.moves), default=("", 0))
