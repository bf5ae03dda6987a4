"""A digest of what the tensors are, whatever their format or layout."""

from collections.abc import Mapping
from typing import Any

from shardcheck.checkpoints.engine.verification import verified
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.contract import schemas
from shardcheck.contract.digests import digest_json
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import clean


def digest(
    checkpoint: Checkpoint, workers: Workers | None = None, wholes: Mapping[str, Output] | None = None
) -> dict[str, Any]:
    """What schemas/digest.schema.json describes. `wholes` are tensors to take in place of its own."""
    workers = workers or Workers()
    if wholes is None:
        wholes = {name: checkpoint.whole(name) for name in checkpoint.tensors}
    outputs = sorted(wholes.values(), key=_stored_at)
    with verified(checkpoint, workers, zip(outputs, workers.deal(outputs), strict=True)):
        hashes = workers.sha256("Hashing", outputs)
    described = {
        target.logical_tensor_id: {
            "dtype": target.dtype,
            "shape": list(target.global_shape),
            "sha256": sha256,
        }
        for (target, _), sha256 in zip(outputs, hashes, strict=True)
    }
    tensors = dict(sorted(described.items()))
    document = {"version": 1, "digest": digest_json(tensors), "tensors": tensors}
    return document | (
        {"not_tensors": sorted(checkpoint.extras.entries)} if checkpoint.extras.entries else {}
    )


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


def _stored_at(output: Output) -> tuple[str, int]:
    """Going by this order reads files from front to back."""
    return min(((move.payload.file.path.name, move.payload.start) for move in output.moves), default=("", 0))
