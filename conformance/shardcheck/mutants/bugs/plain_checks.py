"""The refusal rules of `reshard`, one small step each, for seeded bugs to override."""

import math
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.layouts.fragments import FileEntry, Fragment, Part, ReshardDocument, Target, parse
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.positions import joined, positions
from shardcheck.tensors import tensorfile
from shardcheck.tensors.digests import digest_array, digest_bytes
from shardcheck.tensors.dtypes import Array

Files = dict[str, dict[str, Array]]


class Shard(NamedTuple):
    record: Fragment
    payload: Array

    @property
    def content(self) -> Array:
        view: Array = self.payload[self.record.content.selector]
        return view


Shards = Sequence[Shard]


def require(condition: object, code: str) -> None:
    if not condition:
        raise Refusal(code.replace("_", " "), code)


class PlainChecks:
    def parse(self, document: Any) -> ReshardDocument:
        return parse(document, ReshardDocument)

    def check_ids(self, document: ReshardDocument) -> None:
        self.check_unique("file", [file.name for file in document.files])
        self.check_unique("fragment", [fragment.fragment_id for fragment in document.fragments])
        self.check_unique("target", [target.payload_key for target in document.targets])

    def check_unique(self, what: str, names: Sequence[str]) -> None:
        require(len(set(names)) == len(names), "invalid_document")

    def read_files(self, root: Path, document: ReshardDocument) -> Files:
        used = {fragment.payload_file for fragment in document.fragments}
        for name in used | {file.name for file in document.files}:
            self.check_name(name)
        self.check_strays(root, document.files)
        contents = {file.name: self.read(root, file) for file in self.files_to_read(document)}
        return {
            n: self.decode(data) for n, data in contents.items() if n in used or n.endswith(".safetensors")
        }

    def files_to_read(self, document: ReshardDocument) -> Sequence[FileEntry]:
        return document.files

    def check_name(self, name: str) -> None:
        require(name not in ("", ".") and not any(x in name for x in ("/", "\\", "..", "\0")), "unsafe_path")

    def check_strays(self, root: Path, files: Sequence[FileEntry]) -> None:
        require({p.name for p in root.glob("*.safetensors")} <= {f.name for f in files}, "unexpected_file")

    def read(self, root: Path, file: FileEntry) -> bytes:
        path = root / file.name
        require(path.exists(), "missing_file")
        self.check_regular(path)
        data = path.read_bytes()
        self.check_size(file, data)
        self.check_hash(file, data)
        return data

    def check_regular(self, path: Path) -> None:
        require(path.is_file() and not path.is_symlink(), "not_a_regular_file")

    def check_size(self, file: FileEntry, data: bytes) -> None:
        require(len(data) == file.size, "digest_mismatch")

    def check_hash(self, file: FileEntry, data: bytes) -> None:
        require(digest_bytes(data) == file.sha256, "digest_mismatch")

    def decode(self, data: bytes) -> dict[str, Array]:
        return tensorfile.decode(data)

    def load(self, fragments: Sequence[Fragment], files: Files) -> Shards:
        shards = [Shard(fragment, self.payload(fragment, files)) for fragment in fragments]
        for shard in shards:
            self.check_payload_dtype(shard)
            self.check_payload_shape(shard)
            self.check_local_shape(shard.record)
        self.check_digests(shards)
        return shards

    def payload(self, fragment: Fragment, files: Files) -> Array:
        require(fragment.payload_file in files, "missing_file")
        require(fragment.payload_key in files[fragment.payload_file], "missing_tensor")
        return files[fragment.payload_file][fragment.payload_key]

    def check_payload_dtype(self, shard: Shard) -> None:
        require(shard.payload.dtype.name == shard.record.dtype, "dtype_mismatch")

    def check_payload_shape(self, shard: Shard) -> None:
        require(shard.payload.shape == shard.record.local_shape, "shape_mismatch")

    def check_local_shape(self, fragment: Fragment) -> None:
        require(fragment.local_shape == fragment.padded_shape, "shape_mismatch")

    def check_digests(self, shards: Shards) -> None:
        for shard in shards:
            require(shard.record.fragment_digest in (None, digest_array(shard.content)), "digest_mismatch")

    def check_tensor(self, shards: Shards) -> None:
        self.check_siblings([shard.record for shard in shards])
        for shard in shards:
            self.check_bounds(shard.record)
        groups = grouped(shards, self.replica_key)
        for group in groups:
            self.check_members([shard.record for shard in group])
            self.check_copies(group)
        self.check_coverage([group[0].record for group in groups])

    def check_siblings(self, fragments: Sequence[Fragment]) -> None:
        require(len({f.global_shape for f in fragments}) == 1, "shape_mismatch")
        require(len({f.dtype for f in fragments}) == 1, "dtype_mismatch")
        require(len({(f.tie_group_id, f.shared_storage_id) for f in fragments}) == 1, "tie_mismatch")

    def check_bounds(self, part: Part) -> None:
        self.check_box(part)
        self.check_range(part)

    def check_box(self, part: Part) -> None:
        require(all(a <= b for a, b in zip(part.box.stop, part.global_shape, strict=True)), "out_of_bounds")

    def check_range(self, part: Part) -> None:
        require(not part.flat_range or part.flat_range[1] <= part.box.size, "out_of_bounds")

    def replica_key(self, shard: Shard) -> Hashable:
        record = shard.record
        if record.replica.group_id is None:
            return id(record)
        return record.replica.group_id, record.box, record.flat_range

    def check_members(self, group: Sequence[Fragment]) -> None:
        members = sorted((f.replica.member_index, f.replica.member_count) for f in group)
        require(members == [(index, len(group)) for index in range(len(group))], "replica_mismatch")

    def check_copies(self, group: Shards) -> None:
        require(all(self.same_copy(group[0].content, s.content) for s in group[1:]), "replica_mismatch")

    def same_copy(self, a: Array, b: Array) -> bool:
        return a.tobytes() == b.tobytes()

    def check_coverage(self, fragments: Sequence[Fragment]) -> None:
        held = np.concatenate([positions(fragment) for fragment in fragments])
        self.check_holders(np.bincount(held, minlength=math.prod(fragments[0].global_shape)))

    def check_holders(self, holders: Array) -> None:
        require((holders >= 1).all(), "coverage_gap")
        require((holders <= 1).all(), "coverage_overlap")

    def check_ties(self, tensors: Sequence[Shards]) -> None:
        tied = [shards for shards in tensors if shards[0].record.tie_group_id is not None]
        for group in grouped(tied, lambda shards: shards[0].record.tie_group_id):
            self.check_tie([joined([(s.record, s.content) for s in shards]) for shards in group])

    def check_tie(self, tied: Sequence[Array]) -> None:
        require(len(tied) > 1 and all(self.same_tie(tied[0], other) for other in tied[1:]), "tie_mismatch")

    def same_tie(self, a: Array, b: Array) -> bool:
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())

    def check_target(self, target: Target, stored: Fragment) -> None:
        self.check_target_shape(target, stored)
        self.check_target_dtype(target, stored)
        self.check_bounds(target)

    def check_target_shape(self, target: Target, stored: Fragment) -> None:
        require(target.global_shape == stored.global_shape, "shape_mismatch")

    def check_target_dtype(self, target: Target, stored: Fragment) -> None:
        require(target.dtype == stored.dtype, "dtype_mismatch")
