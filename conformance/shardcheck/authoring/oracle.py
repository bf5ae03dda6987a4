"""The right answers, top down: start from whole tensors and cut."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardcheck.authoring.transforms import evaluate_request
from shardcheck.contract.schemas import load
from shardcheck.tensors.digests import digest_json
from shardcheck.tensors.dtypes import Array

Record = Mapping[str, Any]


def wanted_tensors(request: Record, sources: Mapping[str, Array]) -> Mapping[str, Array]:
    """The whole tensors that targets may name. Raises `Refusal` for a bad statement."""
    converts = request.get("statements") or request.get("companions")
    return evaluate_request(request, sources).tensors if converts else sources


def answer(request: Record, sources: Mapping[str, Array]) -> dict[str, Array]:
    wanted = wanted_tensors(request, sources)
    return {t["payload_key"]: cut_target(wanted[t["logical_tensor_id"]], t) for t in request["targets"]}


def cut(whole: Array, part: Record) -> Array:
    """The elements that a fragment or target stands for, without padding."""
    piece: Array = whole[_slices(part["element_offset"], part["element_extent"])]
    return piece.reshape(-1)[slice(*part["flat_range"])] if part.get("flat_range") else piece


def cut_target(whole: Array, target: Record) -> Array:
    piece, padding = cut(whole, target), target["padding"]
    result = np.zeros(
        np.add(padding["before"], padding["after"]).astype(int) + np.array(piece.shape, int), whole.dtype
    )
    content(result, target)[...] = piece
    return result


def content(stored: Array, part: Record) -> Array:
    """A view of a stored tensor without its padding."""
    flat = part.get("flat_range")
    view: Array = stored[
        _slices(part["padding"]["before"], [flat[1] - flat[0]] if flat else part["element_extent"])
    ]
    return view


def manifest_digest(fragments: Sequence[Record]) -> str:
    described = load("manifest")["$defs"]["fragment"]["properties"]
    records = []
    for fragment in sorted(fragments, key=lambda fragment: fragment["fragment_id"]):
        record = {
            key: value
            for key, value in fragment.items()
            if key in described and not key.startswith("payload_")
        }
        records.append(
            record | {key: sorted(record[key]) for key in ("topology_coordinates", "evidence_refs")}
        )
    return digest_json(records)


def _slices(offset: Sequence[int], extent: Sequence[int]) -> tuple[Any, ...]:
    # The ellipsis keeps a scalar an array.
    return (*(slice(start, start + length) for start, length in zip(offset, extent, strict=True)), ...)
