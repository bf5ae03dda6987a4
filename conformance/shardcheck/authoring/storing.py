"""Laying whole tensors out as fragments, files and targets."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from shardcheck.authoring import oracle, values
from shardcheck.authoring.tensors import MAX_ELEMENTS, Model, infos
from shardcheck.contract import tensorfile
from shardcheck.contract.boxes import TensorInfo
from shardcheck.contract.companion_placement import place_with_companions, without_companions
from shardcheck.contract.companion_rules import Attached
from shardcheck.contract.digests import digest_array, digest_bytes, digest_json
from shardcheck.contract.dtypes import Array
from shardcheck.contract.errors import InputError
from shardcheck.contract.fragments import Part
from shardcheck.contract.layout import Layout
from shardcheck.contract.meshes import describe_layout
from shardcheck.contract.records import fragments_of, record, targets_of

P = TypeVar("P", bound=Part)


def store(
    model: Model, layout: Layout, attached: Mapping[str, Attached] = {}
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A request's `files`, `fragments` and `source_layout`, and the files themselves."""
    tensors = infos(model.arrays)
    _warn(layout, without_companions(tensors, attached))
    payloads: dict[str, dict[str, Array]] = defaultdict(dict)
    fragments = []
    for typed in _small(fragments_of(place_with_companions(layout, tensors, attached), tensors), layout):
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
    return fields | _described("source_layout", layout, tensors, attached), files


def want(
    tensors: Mapping[str, TensorInfo], layout: Layout, attached: Mapping[str, Attached] = {}
) -> dict[str, Any]:
    """A request's `targets` and `target_layout`."""
    _warn(layout, without_companions(tensors, attached))
    targets = map(
        record, _small(targets_of(place_with_companions(layout, tensors, attached), tensors), layout)
    )
    return {"targets": shuffled(targets, "payload_key")} | _described(
        "target_layout", layout, tensors, attached
    )


def file_entry(name: str, data: bytes) -> dict[str, Any]:
    return {"name": name, "size": len(data), "sha256": digest_bytes(data)}


def shuffled(records: Iterable[dict[str, Any]], key: str) -> list[dict[str, Any]]:
    """Lists come in no particular order, so no case may reward code that relies on one."""
    return sorted(records, key=lambda record: digest_json(record[key]))


def _small(parts: list[P], layout: Layout) -> list[P]:
    if any(math.prod(part.padded_shape) > 2 * MAX_ELEMENTS for part in parts):
        raise InputError(
            f"{layout.origin}: the padding makes a piece of more than {2 * MAX_ELEMENTS} elements"
        )
    return parts


def _described(
    key: str, layout: Layout, tensors: Mapping[str, TensorInfo], attached: Mapping[str, Attached]
) -> dict[str, Any]:
    # No rule makes the boxes of a companion.
    description = None if attached else describe_layout(layout, tensors)
    return {key: description} if description else {}


def _warn(layout: Layout, tensors: Mapping[str, TensorInfo]) -> None:
    for message in layout.warnings(tensors):
        warnings.warn(message, stacklevel=1)
