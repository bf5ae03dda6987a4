"""The oracle for refusals: every code whose condition holds, found by brute force."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from shardcheck.authoring import oracle
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.oracle import Record
from shardcheck.authoring.tensors import MAX_ELEMENTS
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.layouts.grouping import grouped
from shardcheck.tensors import tensorfile
from shardcheck.tensors.digests import digest_array, digest_bytes
from shardcheck.tensors.dtypes import NUMPY, Array, dtype_of

Check = Callable[[Draft], Iterator[str]]


def audit(draft: Draft) -> set[str]:
    return audit_source(draft) | _run(draft, [_targets])


def audit_source(draft: Draft, schema: str = "request") -> set[str]:
    """The document, the files and the fragments, for any request that is also a manifest."""
    return audit_document(draft, schema) | _run(draft, [_files, _payloads, _tensors, _replicas, _ties])


def audit_document(draft: Draft, schema: str = "request") -> set[str]:
    request = draft.request
    version = request.get("version", 1)
    codes = {"unsupported_version"} if type(version) is int and version != 1 else set()
    try:
        schemas.validate({**request, "version": 1} if codes else request, schema, "request")
    except InputError:
        return codes | {"invalid_document"}
    keyed = [("files", "name"), ("fragments", "fragment_id"), ("targets", "payload_key")]
    unique = all(
        len({item[key] for item in request.get(name, ())}) == len(request.get(name, ()))
        for name, key in keyed
    )
    if not unique or not all(map(_is_well_formed, [*request["fragments"], *request.get("targets", ())])):
        codes.add("invalid_document")
    return codes


def check_holds(draft: Draft, arrays: Mapping[str, Array]) -> None:
    """The answer is cut from `arrays`, so it would be wrong for a valid draft that stores anything else."""
    for fragment, file in _with_files(draft):
        whole, held = arrays.get(fragment["logical_tensor_id"]), _held(fragment, file)
        if (
            whole is None
            or held is None
            or (list(whole.shape), whole.dtype) != (fragment["global_shape"], held.dtype)
            or oracle.cut(whole, fragment).tobytes() != held.tobytes()
        ):
            name = fragment["fragment_id"]
            raise InputError(f"edit: {name!r} no longer holds what `tensors` says; change that table instead")


def _run(draft: Draft, checks: Sequence[Check]) -> set[str]:
    codes: set[str] = set()
    for check in checks:
        try:
            for code in check(draft):
                codes.add(code)
        except (LookupError, TypeError, ValueError, OverflowError, AttributeError):
            # A malformed record leaves the rest of a condition without meaning.
            if not audit_document(draft, "request" if check is _targets else "manifest"):
                raise
    return codes


def _is_well_formed(part: Record) -> bool:
    flat, padding, replica = part.get("flat_range"), part["padding"], part.get("replica")
    stored = [padding["before"], padding["after"], part.get("local_shape", padding["after"])]
    return (
        len(part["global_shape"]) == len(part["element_offset"]) == len(part["element_extent"])
        and {len(sizes) for sizes in stored} == {1 if flat else len(part["global_shape"])}
        and (not flat or flat[0] <= flat[1])
        and not (replica and padding["semantic"] == "none" and any(padding["before"] + padding["after"]))
        and not (
            replica
            and replica["group_id"] is None
            and (replica["member_index"], replica["member_count"]) != (0, 1)
        )
    )


def _files(draft: Draft) -> Iterator[str]:
    present = {name: data for name, data in draft.files.items() if draft.stage.get(name) != "outside"}
    listed = {entry["name"] for entry in draft.request["files"]}
    for name in listed | {fragment["payload_file"] for fragment in draft.request["fragments"]}:
        if name in ("", ".") or any(part in name for part in ("/", "\\", "..", "\0")):
            yield "unsafe_path"
        if name not in present or name not in listed or "/" in name:
            yield "missing_file"
    if any(name.endswith(".safetensors") and "/" not in name for name in present.keys() - listed):
        yield "unexpected_file"
    for entry in draft.request["files"]:
        if (data := present.get(entry["name"])) is None:
            continue
        if entry["name"] in draft.stage:
            yield "not_a_regular_file"
        if (len(data), digest_bytes(data)) != (entry["size"], entry["sha256"]):
            yield "digest_mismatch"
        if entry["name"].endswith(".safetensors") and _decode(data) is None:
            yield "corrupt_file"


def _payloads(draft: Draft) -> Iterator[str]:
    for fragment, file in _with_files(draft):
        flat, padding = fragment.get("flat_range"), fragment["padding"]
        extent = [flat[1] - flat[0]] if flat else fragment["element_extent"]
        if fragment["local_shape"] != [
            sum(sizes) for sizes in zip(padding["before"], extent, padding["after"], strict=False)
        ]:
            yield "shape_mismatch"
        if file is None:
            if fragment["payload_file"] in draft.files:
                yield "corrupt_file"
        elif (payload := file.get(fragment["payload_key"])) is None:
            yield "missing_tensor"
        else:
            if list(payload.shape) != fragment["local_shape"]:
                yield "shape_mismatch"
            if dtype_of(payload) != fragment["dtype"]:
                yield "dtype_mismatch"
            held = _held(fragment, file)
            if fragment["fragment_digest"] not in (None, digest_array(payload if held is None else held)):
                yield "digest_mismatch"


def _tensors(draft: Draft) -> Iterator[str]:
    for fragments in grouped(draft.request["fragments"], lambda f: f["logical_tensor_id"]):
        shapes = {tuple(fragment["global_shape"]) for fragment in fragments}
        if len(shapes) > 1:
            yield "shape_mismatch"
        if len({fragment["dtype"] for fragment in fragments}) > 1:
            yield "dtype_mismatch"
        if len({(fragment["tie_group_id"], fragment["shared_storage_id"]) for fragment in fragments}) > 1:
            yield "tie_mismatch"
        # Where siblings disagree, an implementation may believe any of them.
        for shape in shapes:
            same_rank = [fragment for fragment in fragments if len(fragment["element_offset"]) == len(shape)]
            if any(_leaves(fragment, shape) for fragment in same_rank):
                yield "out_of_bounds"
            yield from _coverage(shape, [group[0] for group in grouped(same_rank, _replica_key)])


def _coverage(shape: tuple[int, ...], fragments: Sequence[Record]) -> Iterator[str]:
    if math.prod(shape) > MAX_ELEMENTS:
        yield "coverage_gap"
        return
    holders = np.zeros(math.prod(shape), int)
    for fragment in fragments:
        holders[_positions(fragment, shape)] += 1
    if (holders == 0).any():
        yield "coverage_gap"
    if (holders > 1).any():
        yield "coverage_overlap"


def _replicas(draft: Draft) -> Iterator[str]:
    for group in grouped(_with_files(draft), lambda pair: _replica_key(pair[0])):
        members = sorted((f["replica"]["member_index"], f["replica"]["member_count"]) for f, _ in group)
        contents = {held.tobytes() for f, file in group if (held := _held(f, file)) is not None}
        if members != [(index, len(group)) for index in range(len(group))] or len(contents) > 1:
            yield "replica_mismatch"


def _ties(draft: Draft) -> Iterator[str]:
    tied = [pair for pair in _with_files(draft) if pair[0]["tie_group_id"] is not None]
    for group in grouped(tied, lambda pair: pair[0]["tie_group_id"]):
        if len({f["logical_tensor_id"] for f, _ in group}) < 2:
            yield "tie_mismatch"
        if len({(f["dtype"], *f["global_shape"]) for f, _ in group}) > 1:
            yield "tie_mismatch"
        seen: dict[int, bytes] = {}
        for fragment, file in group:
            if (held := _held(fragment, file)) is not None:
                flat = held.reshape(-1)
                for index, position in enumerate(_positions(fragment, fragment["global_shape"])[: flat.size]):
                    value = flat[index : index + 1].tobytes()
                    if seen.setdefault(position, value) != value:
                        yield "tie_mismatch"


def _targets(draft: Draft) -> Iterator[str]:
    sources = {
        f["logical_tensor_id"]: np.broadcast_to(np.zeros((), NUMPY[f["dtype"]]), f["global_shape"])
        for f in draft.request["fragments"]
        if math.prod(f["global_shape"]) <= MAX_ELEMENTS
    }
    try:
        wanted = oracle.wanted_tensors(draft.request, sources)
    except Refusal as refusal:
        yield str(refusal.code)
        return
    stored = {fragment["logical_tensor_id"] for fragment in draft.request["fragments"]}
    for target in draft.request["targets"]:
        if _leaves(target, target["global_shape"]):
            yield "out_of_bounds"
        if (tensor := wanted.get(target["logical_tensor_id"])) is None:
            if target["logical_tensor_id"] not in stored - sources.keys():
                yield "missing_tensor"
            continue
        if list(tensor.shape) != target["global_shape"]:
            yield "shape_mismatch"
        if dtype_of(tensor) != target["dtype"]:
            yield "dtype_mismatch"
        if _leaves(target, tensor.shape):
            yield "out_of_bounds"


def _leaves(part: Record, shape: Sequence[int]) -> bool:
    start, stop = part.get("flat_range") or (0, 0)
    axes = zip(part["element_offset"], part["element_extent"], shape, strict=False)
    return (
        any(a < 0 or a + n > size for a, n, size in axes)
        or start < 0
        or stop > math.prod(part["element_extent"])
    )


def _positions(part: Record, shape: Sequence[int]) -> list[int]:
    """Of the elements that it holds inside the tensor, in C order."""
    flat = part.get("flat_range")
    # An absurd extent is clipped, except where a flat range counts through it.
    extent = [n if flat else min(n, size + 1) for n, size in zip(part["element_extent"], shape, strict=False)]
    axes = [range(start, start + n) for start, n in zip(part["element_offset"], extent, strict=False)]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return [
        sum(map(operator.mul, index, strides))
        for index in itertools.islice(itertools.product(*axes), *(flat or [None]))
        if all(0 <= i < size for i, size in zip(index, shape, strict=False))
    ]


def _replica_key(fragment: Record) -> object:
    if fragment["replica"]["group_id"] is None:
        return id(fragment)
    place = [fragment["element_offset"], fragment["element_extent"], fragment.get("flat_range")]
    return fragment["logical_tensor_id"], fragment["replica"]["group_id"], str(place)


def _with_files(draft: Draft) -> list[tuple[Record, dict[str, Array] | None]]:
    files = {name: _decode(data) for name, data in draft.files.items()}
    return [(fragment, files.get(fragment["payload_file"])) for fragment in draft.request["fragments"]]


def _held(fragment: Record, file: dict[str, Array] | None) -> Array | None:
    with suppress(LookupError, ValueError):
        return oracle.content((file or {})[fragment["payload_key"]], fragment)
    return None


def _decode(data: bytes) -> dict[str, Array] | None:
    with suppress(Refusal):
        return tensorfile.decode(data)
    return None
