"""Changes to what is stored for a fragment."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from shardcheck.authoring import oracle, values
from shardcheck.authoring.defects.access import defect, matching, open_payloads
from shardcheck.authoring.defects.records import unlist_file
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.tensors import MAX_ELEMENTS
from shardcheck.contract import limits
from shardcheck.contract.errors import InputError
from shardcheck.tensors import tensorfile
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.digests import digest_array
from shardcheck.tensors.dtypes import NUMPY, Array, DType


@defect("structure")
def drop_fragment(draft: Draft, fragment: str) -> None:
    """Remove the matching fragments, and whatever only they used. `*@1` drops all of rank 1."""
    for record in matching(draft, "fragments", "fragment_id", fragment):
        draft.request["fragments"].remove(record)
        neighbours = [f for f in draft.request["fragments"] if f["payload_file"] == record["payload_file"]]
        if not neighbours:
            unlist_file(draft, record["payload_file"])
            del draft.files[record["payload_file"]]
        elif all(other["payload_key"] != record["payload_key"] for other in neighbours):
            with open_payloads(draft, record["payload_file"]) as payloads:
                del payloads[record["payload_key"]]


@defect("structure")
def rebox(
    draft: Draft,
    fragment: str,
    offset: list[int] | None = None,
    extent: list[int] | None = None,
    flat_range: list[int] | None = None,
) -> None:
    """Give the fragments another box, with an unpadded payload and a digest that fit it."""
    if flat_range is not None and not (
        len(flat_range) == 2 and 0 <= min(flat_range) <= max(flat_range) <= MAX_ELEMENTS
    ):
        raise InputError(f"flat_range: must be [start, stop], each from 0 to {MAX_ELEMENTS}")
    for record in matching(draft, "fragments", "fragment_id", fragment):
        whole = _whole(draft, record)
        changes = {"element_offset": offset, "element_extent": extent, "flat_range": flat_range}
        record.update({key: value for key, value in changes.items() if value is not None})
        box = [record["element_offset"], record["element_extent"]]
        if any(len(sizes) != whole.ndim or min(sizes, default=0) < 0 for sizes in box):
            raise InputError(f"offset and extent need {whole.ndim} sizes each")
        reach = tuple(max(size, start + n) for size, start, n in zip(whole.shape, *box, strict=True))
        _check_sizes("offset + extent", reach)
        room = values.padding(reach, record["dtype"])
        room[Box.whole(whole.shape).selector] = whole
        piece = oracle.cut(room, record)
        if flat := record.get("flat_range"):
            piece = np.concatenate(
                [piece, values.padding((max(flat[1] - flat[0] - piece.size, 0),), record["dtype"])]
            )
        zeros = [0] * piece.ndim
        record["padding"] = {"before": zeros, "after": zeros, "semantic": "none"}
        record |= {"local_shape": list(piece.shape), "fragment_digest": digest_array(piece)}
        record["payload_key"] = record["fragment_id"]
        with open_payloads(draft, record["payload_file"]) as payloads:
            payloads[record["payload_key"]] = piece
            for unused in payloads.keys() - {
                f["payload_key"]
                for f in draft.request["fragments"]
                if f["payload_file"] == record["payload_file"]
            }:
                del payloads[unused]


@defect("structure")
def drop_payload(draft: Draft, fragment: str) -> None:
    """Leave the fragments' payloads out of files that are otherwise sound."""
    for record in matching(draft, "fragments", "fragment_id", fragment):
        with open_payloads(draft, record["payload_file"]) as payloads:
            payloads.pop(record["payload_key"], None)


@defect("structure")
def rename_payload(draft: Draft, fragment: str, to: str) -> None:
    """Store the fragments' payloads under another key, and say so in every record that uses them."""
    for record in matching(draft, "fragments", "fragment_id", fragment):
        file, key = record["payload_file"], record["payload_key"]
        with open_payloads(draft, file) as payloads:
            if to in payloads or to == "__metadata__":
                raise InputError(f"the key {to!r} is taken in {file!r}")
            payloads[to] = payloads.pop(key)
        for user in draft.request["fragments"]:
            if (user["payload_file"], user["payload_key"]) == (file, key):
                user["payload_key"] = to


@defect("structure")
def reshape_payload(draft: Draft, fragment: str, shape: list[int]) -> None:
    """Store the same bytes, repeated or cut to fit, under another shape."""
    _check_sizes("shape", shape)
    for record in matching(draft, "fragments", "fragment_id", fragment):
        with open_payloads(draft, record["payload_file"]) as payloads:
            payloads[record["payload_key"]] = np.resize(payloads[record["payload_key"]], shape)


@defect("structure")
def retype_payload(draft: Draft, fragment: str, dtype: DType, declare: bool = False) -> None:
    """Store the same bytes as another dtype, or cast if its size differs. `declare` updates the record."""
    for record in matching(draft, "fragments", "fragment_id", fragment):
        with open_payloads(draft, record["payload_file"]) as payloads:
            old = payloads[record["payload_key"]]
            new = (
                old.view(NUMPY[dtype]) if old.itemsize == NUMPY[dtype].itemsize else old.astype(NUMPY[dtype])
            )
            payloads[record["payload_key"]] = new
        if declare:
            record |= {"dtype": dtype, "fragment_digest": digest_array(oracle.content(new, record))}


@defect("integrity")
def flip_bit(
    draft: Draft,
    fragment: str,
    element: int = 0,
    bit: int = 0,
    reseal: Literal["nothing", "file", "all"] = "nothing",
) -> None:
    """Flip a bit of a payload, in which `element` counts padding too.

    `reseal` is `nothing`, `file` or `all`, which also renews the fragment's digest.
    """
    for record in matching(draft, "fragments", "fragment_id", fragment):
        with open_payloads(draft, record["payload_file"], reseal != "nothing") as payloads:
            payload = payloads[record["payload_key"]] = payloads[record["payload_key"]].copy()
            if not (-payload.size <= element < payload.size and 0 <= bit < 8 * payload.itemsize):
                raise InputError(f"the payload has {payload.size} elements of {8 * payload.itemsize} bits")
            payload.reshape(-1).view(np.uint8)[element * payload.itemsize + bit // 8] ^= 1 << bit % 8
        if reseal == "all" and record["fragment_digest"]:
            record["fragment_digest"] = digest_array(oracle.content(payload, record))


def _check_sizes(key: str, shape: Sequence[int]) -> None:
    if min(shape, default=0) < 0:
        raise InputError(f"{key}: sizes cannot be negative")
    if len(shape) > limits.MAX_RANK or math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise InputError(f"{key}: at most {limits.MAX_RANK} axes and {MAX_ELEMENTS} elements")


def _whole(draft: Draft, fragment: Mapping[str, Any]) -> Array:
    """The tensor that a fragment belongs to, from the payloads as they stand."""
    whole = values.padding(tuple(fragment["global_shape"]), fragment["dtype"])
    positions = np.arange(whole.size).reshape(whole.shape)
    for sibling in draft.request["fragments"]:
        if sibling["logical_tensor_id"] == fragment["logical_tensor_id"]:
            held = oracle.content(
                tensorfile.decode(draft.files[sibling["payload_file"]])[sibling["payload_key"]], sibling
            )
            places = oracle.cut(positions, sibling)
            if places.shape == held.shape:
                whole.reshape(-1)[places.reshape(-1)] = held.reshape(-1)
    return whole
