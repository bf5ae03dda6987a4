"""The rules that metadata alone can decide."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import add, gt

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.fragments import Fragment, Manifest, Part, Target
from shardcheck.reference.box_index import BoxIndex
from shardcheck.reference.coverage import check_coverage
from shardcheck.reference.geometry import Block, blocks_of
from shardcheck.tensors.boxes import TensorInfo


@dataclass(frozen=True)
class StoredTensor:
    """A logical tensor whose fragments are known to tile it."""

    name: str
    info: TensorInfo
    tie_group_id: str | None
    # Group by group.
    fragments: list[Fragment]

    @cached_property
    def groups(self) -> list[list[Fragment]]:
        """One list for each replica group, in member order. A unique fragment is a group of one."""
        return _replica_groups(self.fragments)

    def blocks(self) -> Iterator[tuple[Fragment, Block]]:
        """Of each group's first member. They are not kept, since a checkpoint may have millions."""
        firsts = (fragment for fragment in self.fragments if not fragment.replica.member_index)
        return ((fragment, block) for fragment in firsts for block in blocks_of(fragment))

    @cached_property
    def index(self) -> BoxIndex[tuple[Fragment, Block]]:
        return BoxIndex([(block.box, (fragment, block)) for fragment, block in self.blocks()])


def check_manifest(manifest: Manifest) -> dict[str, StoredTensor]:
    check_unique("file name", (file.name for file in manifest.files))
    listed = {file.name for file in manifest.files}
    used = {fragment.payload_file for fragment in manifest.fragments}
    for name in sorted(listed | used):
        check_file_name(name)
    if unlisted := used - listed:
        raise Refusal(
            f"a fragment is stored in {min(unlisted)!r}, which `files` does not list", "missing_file"
        )
    return check_fragments(manifest.fragments)


def check_fragments(fragments: Sequence[Fragment]) -> dict[str, StoredTensor]:
    check_unique("fragment_id", (fragment.fragment_id for fragment in fragments))
    by_tensor: dict[str, list[Fragment]] = defaultdict(list)
    for fragment in fragments:
        by_tensor[fragment.logical_tensor_id].append(fragment)
    tensors = {name: _check_tensor(name, siblings) for name, siblings in by_tensor.items()}
    for group, (first, *others) in tie_groups(tensors).items():
        if not others:
            raise Refusal(f"{first.name!r} is alone in tie group {group!r}", "tie_mismatch")
        for other in others:
            if other.info != first.info:
                raise Refusal(
                    f"tied {first.name!r} and {other.name!r} differ in dtype or shape", "tie_mismatch"
                )
    return tensors


def check_target(target: Target, wanted: TensorInfo) -> None:
    """`wanted` is the tensor that the target names."""
    _check_agrees(f"target {target.payload_key!r}", target, wanted)
    _check_bounds(f"target {target.payload_key!r}", target)


def check_unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Refusal(f"{what} {name!r} occurs {count} times", "invalid_document")


def check_file_name(name: str) -> None:
    if name in ("", ".") or any(part in name for part in ("/", "\\", "..", "\0")):
        raise Refusal(f"{name!r} is not a bare file name", "unsafe_path")


def tie_groups(tensors: Mapping[str, StoredTensor]) -> dict[str, list[StoredTensor]]:
    groups = defaultdict(list)
    for tensor in tensors.values():
        if tensor.tie_group_id is not None:
            groups[tensor.tie_group_id].append(tensor)
    return groups


def _check_tensor(name: str, fragments: list[Fragment]) -> StoredTensor:
    first = fragments[0]
    info = TensorInfo(first.global_shape, first.dtype)
    for fragment in fragments:
        if (fragment.global_shape, fragment.dtype) != info:
            _check_agrees(f"fragment {fragment.fragment_id!r}", fragment, info)
        if (fragment.tie_group_id, fragment.shared_storage_id) != (
            first.tie_group_id,
            first.shared_storage_id,
        ):
            raise Refusal(f"the fragments of {name!r} disagree on what it is tied to", "tie_mismatch")
    for fragment in fragments:
        what = f"fragment {fragment.fragment_id!r}"
        _check_bounds(what, fragment)
        if fragment.local_shape != fragment.padded_shape:
            shapes = f"local_shape {list(fragment.local_shape)}, not {list(fragment.padded_shape)}"
            raise Refusal(f"{what} has {shapes} as its box and padding say", "shape_mismatch")
    fragments = [member for group in _replica_groups(fragments) for member in group]
    tensor = StoredTensor(name, info, first.tie_group_id, fragments)
    # One box of the tensor's own size, and within its bounds, is all of it.
    if len(fragments) > 1 or first.flat_range or first.element_extent != info.shape:
        check_coverage(name, info.shape, (block.box for _, block in tensor.blocks()))
    return tensor


def _check_agrees(what: str, part: Part, tensor: TensorInfo) -> None:
    if part.global_shape != tensor.shape:
        shapes = f"{list(part.global_shape)}, but it is {list(tensor.shape)}"
        raise Refusal(f"{what} gives the shape of {part.logical_tensor_id!r} as {shapes}", "shape_mismatch")
    if part.dtype != tensor.dtype:
        dtypes = f"{part.dtype}, but it is {tensor.dtype}"
        raise Refusal(f"{what} gives the dtype of {part.logical_tensor_id!r} as {dtypes}", "dtype_mismatch")


def _check_bounds(what: str, part: Part) -> None:
    if any(map(gt, map(add, part.element_offset, part.element_extent), part.global_shape)):
        raise Refusal(f"{what} at {part.box} leaves the shape {list(part.global_shape)}", "out_of_bounds")
    if part.flat_range and part.flat_range[1] > part.box.size:
        raise Refusal(f"{what} has a flat range past its box's {part.box.size} elements", "out_of_bounds")


def _replica_groups(fragments: list[Fragment]) -> list[list[Fragment]]:
    groups = [[fragment] for fragment in fragments if fragment.replica.group_id is None]
    if len(groups) == len(fragments):
        return groups
    replicated = defaultdict(list)
    for fragment in fragments:
        if fragment.replica.group_id is not None:
            replicated[fragment.replica.group_id, fragment.box, fragment.flat_range].append(fragment)
    for members in replicated.values():
        members.sort(key=lambda member: member.replica.member_index)
        found = [(member.replica.member_index, member.replica.member_count) for member in members]
        if found != [(index, len(members)) for index in range(len(members))]:
            listed = ", ".join(f"{index} of {count}" for index, count in found[:8])
            message = f"the replica group of fragment {members[0].fragment_id!r} has members {listed}"
            raise Refusal(message, "replica_mismatch")
    return groups + list(replicated.values())
