"""Laying whole tensors out as fragments, files and targets."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from shardcheck.authoring import oracle, values
from shardcheck.authoring.tensors import MAX_ELEMENTS, Model, infos
from shardcheck.contract.errors import InputError
from shardcheck.layouts.companion_placement import place_with_companions, without_companions
from shardcheck.layouts.companion_rules import Attached
from shardcheck.layouts.fragments import Part
from shardcheck.layouts.layout import Layout
from shardcheck.layouts.placement import Piece, count_pieces
from shardcheck.layouts.records import fragments_of, record, targets_of
from shardcheck.layouts.resolving import describe, resolve
from shardcheck.tensors import tensorfile
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.digests import digest_array, digest_bytes, digest_json
from shardcheck.tensors.dtypes import Array

P = TypeVar("P", bound=Part)
MAX_PIECES, MAX_WORK, MAX_STORED = 2**18, 2**32, 2**28


def store(
    model: Model, layout: Layout, attached: Mapping[str, Attached] = {}
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A request's `files`, `fragments` and `source_layout`, and the files themselves."""
    tensors = infos(model.arrays)
    payloads: dict[str, dict[str, Array]] = defaultdict(dict)
    fragments = []
    for typed in _small(fragments_of(_pieces(layout, tensors, attached), tensors), layout):
        fragment = record(typed) | model.labels.get(typed.logical_tensor_id, {})
        piece = oracle.cut(model.arrays[typed.logical_tensor_id], fragment)
        file = payloads[typed.payload_file]
        payload = file.setdefault(typed.payload_key, values.padding(typed.local_shape, typed.dtype))
        oracle.content(payload, fragment)[...] = piece
        fragments.append(fragment | {"fragment_digest": digest_array(piece)})
    files = {name: tensorfile.encode(stored) for name, stored in payloads.items()}
    fields = {
        "files": shuffled((file_entry(name, data) for name, data in files.items()), "name"),
        "fragments": shuffled(fragments, "fragment_id"),
    }
    return fields | _described("source", layout, tensors, attached), files


def want(
    tensors: Mapping[str, TensorInfo], layout: Layout, attached: Mapping[str, Attached] = {}
) -> dict[str, Any]:
    """A request's `targets` and `target_layout`."""
    targets = map(record, _small(targets_of(_pieces(layout, tensors, attached), tensors), layout))
    return {"targets": shuffled(targets, "payload_key")} | _described("target", layout, tensors, attached)


def file_entry(name: str, data: bytes) -> dict[str, Any]:
    return {"name": name, "size": len(data), "sha256": digest_bytes(data)}


def shuffled(records: Iterable[dict[str, Any]], key: str) -> list[dict[str, Any]]:
    """Lists come in no particular order, so no case may reward code that relies on one."""
    return sorted(records, key=lambda record: digest_json(record[key]))


def _pieces(
    layout: Layout, tensors: Mapping[str, TensorInfo], attached: Mapping[str, Attached]
) -> list[Piece]:
    """The oracle's work grows with these sizes, so they are checked before it starts."""
    weights = without_companions(tensors, attached)
    for message in layout.warnings(weights):
        warnings.warn(message, stacklevel=1)
    counts = count_pieces(resolve(layout, weights))
    _check_limit(layout, sum(counts.values()), MAX_PIECES, "pieces")
    work = sum(count * math.prod(tensors[name].shape) for name, count in counts.items())
    _check_limit(layout, work, MAX_WORK, "for each tensor's pieces times its elements")
    return place_with_companions(layout, tensors, attached)


def _small(parts: list[P], layout: Layout) -> list[P]:
    sizes = [math.prod(part.padded_shape) for part in parts]
    _check_limit(layout, max(sizes, default=0), 2 * MAX_ELEMENTS, "elements in one piece with its padding")
    distinct = {(getattr(p, "payload_file", ""), p.payload_key): n for p, n in zip(parts, sizes, strict=True)}
    _check_limit(layout, sum(distinct.values()), MAX_STORED, "elements with replicas and padding")
    return parts


def _check_limit(layout: Layout, amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise InputError(
            f"{layout.origin}: makes {amount} {what}; a recipe's limit is {limit}, so use smaller sizes"
        )


def _described(
    side: str, layout: Layout, tensors: Mapping[str, TensorInfo], attached: Mapping[str, Attached]
) -> dict[str, Any]:
    fields = describe(side, layout, without_companions(tensors, attached), tensors)
    # No rule makes the boxes of a companion.
    return {key: value for key, value in fields.items() if not (attached and key == f"{side}_layout")}
