"""Rules on documents and layouts that are only half implemented."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardcheck.layouts.fragments import Fragment, Part, ReshardDocument, Target
from shardcheck.layouts.positions import positions
from shardcheck.mutants.bugs.plain_checks import Files, Shard, Shards, require
from shardcheck.mutants.bugs.plain_reshard import PlainReshard
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.dtypes import NUMPY, Array, itemsize


@bug("incomplete-accepted")
class IgnoresGaps(PlainReshard):
    """Leaves what no fragment holds as zeros."""

    def check_holders(self, holders: Array) -> None:
        super().check_holders(np.maximum(holders, 1))


@bug("incomplete-accepted")
class IgnoresMissingTail(PlainReshard):
    """Looks for holes between shards, and not behind the last."""

    def check_holders(self, holders: Array) -> None:
        super().check_holders(np.trim_zeros(holders, "b"))


@bug("incomplete-accepted")
class IgnoresMissingHead(PlainReshard):
    """Looks for holes between shards, and not ahead of the first."""

    def check_holders(self, holders: Array) -> None:
        super().check_holders(np.trim_zeros(holders, "f"))


@bug("validation")
class IgnoresOverlaps(PlainReshard):
    """Lets the later of two fragments win."""

    def check_holders(self, holders: Array) -> None:
        super().check_holders(np.minimum(holders, 1))


@bug("incomplete-accepted")
class OnlyAddsUpSizes(PlainReshard):
    """Checks coverage by the total number of elements."""

    def check_holders(self, holders: Array) -> None:
        require(holders.sum() == holders.size, "coverage_gap")


@bug("incomplete-accepted")
class ChecksGapsAxisByAxis(PlainReshard):
    """Is content if each axis by itself is covered."""

    def check_coverage(self, fragments: Sequence[Fragment]) -> None:
        shape = fragments[0].global_shape
        holders = np.bincount(np.concatenate([positions(f) for f in fragments]), minlength=math.prod(shape))
        require((holders < 2).all(), "coverage_overlap")
        for size, indices in zip(shape, np.nonzero(holders.reshape(shape or (1,))), strict=False):
            require(not holders.size or len(set(indices)) == size, "coverage_gap")


@bug("incomplete-accepted")
class SkipsCoverageOfLoneFragment(PlainReshard):
    """Takes a tensor's only fragment to be all of it."""

    def check_coverage(self, fragments: Sequence[Fragment]) -> None:
        if len(fragments) > 1:
            super().check_coverage(fragments)


@bug("incomplete-accepted")
class SkipsCoverageOfFlatRanges(PlainReshard):
    """Checks the coverage of boxes, and not of flat ranges."""

    def check_coverage(self, fragments: Sequence[Fragment]) -> None:
        if not any(fragment.flat_range for fragment in fragments):
            super().check_coverage(fragments)


@bug("incomplete-accepted")
class ChecksWantedTensorsOnly(PlainReshard):
    """Checks the layout of only those tensors that a target names."""

    def check_tensor(self, shards: Shards) -> None:
        if any(t.logical_tensor_id == shards[0].record.logical_tensor_id for t in self.document.targets):
            super().check_tensor(shards)


@bug("incomplete-accepted")
class ChecksLastTensorOnly(PlainReshard):
    """Checks coverage after its loop over the sorted tensors, and not inside it."""

    def check_coverage(self, fragments: Sequence[Fragment]) -> None:
        if fragments[0].logical_tensor_id == max(f.logical_tensor_id for f in self.document.fragments):
            super().check_coverage(fragments)


@bug("incomplete-accepted")
class ChecksFirstTensorOnly(PlainReshard):
    """Returns from its loop over the sorted tensors once one is covered."""

    def check_coverage(self, fragments: Sequence[Fragment]) -> None:
        if fragments[0].logical_tensor_id == min(f.logical_tensor_id for f in self.document.fragments):
            super().check_coverage(fragments)


@bug("incomplete-accepted")
class SkipsUnknownTargets(PlainReshard):
    """Passes over a target that names no stored tensor."""

    def targets(self, stored: Mapping[str, Shards]) -> Sequence[Target]:
        return [target for target in self.document.targets if target.logical_tensor_id in stored]


@bug("incomplete-accepted")
class ZeroesMissingPayloads(PlainReshard):
    """Uses zeros for a payload that is not in its file."""

    def load(self, fragments: Sequence[Fragment], files: Files) -> Shards:
        absent = [f for f in fragments if f.payload_key not in files.get(f.payload_file, [f.payload_key])]
        zeros = [Shard(f, np.zeros(f.local_shape, NUMPY[f.dtype])) for f in absent]
        return [*super().load([f for f in fragments if f not in absent], files), *zeros]


@bug("validation")
class NeverChecksEmptyShards(PlainReshard):
    """Drops a tensor's empty shards before any check."""

    def fragments(self) -> Sequence[Fragment]:
        return [f for f in self.document.fragments if f.content.size or 0 in f.global_shape]


@bug("validation")
class ClipsFragments(PlainReshard):
    """Lets a fragment leave its tensor."""

    def check_box(self, part: Part) -> None:
        if isinstance(part, Target):
            super().check_box(part)


@bug("validation")
class ClipsTargets(PlainReshard):
    """Lets a target leave its tensor."""

    def check_box(self, part: Part) -> None:
        if isinstance(part, Fragment):
            super().check_box(part)


@bug("validation")
class BoundsFirstAxisOnly(PlainReshard):
    """Checks bounds on the first axis only."""

    def check_box(self, part: Part) -> None:
        require(part.box.stop[:1] <= part.global_shape[:1], "out_of_bounds")


@bug("validation")
class BoundsOffByOne(PlainReshard):
    """Takes a box's end for its last index."""

    def check_box(self, part: Part) -> None:
        require(
            all(a <= b + 1 for a, b in zip(part.box.stop, part.global_shape, strict=True)), "out_of_bounds"
        )


@bug("validation")
class BelievesFirstSiblingsShape(PlainReshard):
    """Takes the global shape from a tensor's first fragment."""

    def fragments(self) -> Sequence[Fragment]:
        shapes: dict[str, tuple[int, ...]] = {}
        return [
            replace(f, global_shape=shapes.setdefault(f.logical_tensor_id, f.global_shape))
            for f in self.document.fragments
        ]


@bug("dtype")
class CastsSiblings(PlainReshard):
    """Lets the fragments of a tensor differ in dtype."""

    def check_siblings(self, fragments: Sequence[Fragment]) -> None:
        super().check_siblings([replace(f, dtype="float32") for f in fragments])


@bug("ties")
class BelievesFirstSiblingsTie(PlainReshard):
    """Takes the tie group from a tensor's first fragment."""

    def check_siblings(self, fragments: Sequence[Fragment]) -> None:
        super().check_siblings([replace(f, tie_group_id=None) for f in fragments])


@bug("axis-order")
class ReshapesPayloads(PlainReshard):
    """Reshapes any payload of the right size."""

    def payload(self, fragment: Fragment, files: Files) -> Array:
        payload = super().payload(fragment, files)
        return (
            payload.reshape(fragment.local_shape)
            if payload.size == math.prod(fragment.local_shape)
            else payload
        )


@bug("validation")
class CropsLongPayloads(PlainReshard):
    """Accepts a payload that is larger than its local_shape."""

    def check_payload_shape(self, shard: Shard) -> None:
        stored, declared = shard.payload.shape, shard.record.local_shape
        require(len(stored) == len(declared) and np.greater_equal(stored, declared).all(), "shape_mismatch")


@bug("dtype")
class PayloadDtypeByWidth(PlainReshard):
    """Checks only the width of a payload's elements."""

    def check_payload_dtype(self, shard: Shard) -> None:
        require(shard.payload.itemsize == itemsize(shard.record.dtype), "dtype_mismatch")


@bug("dtype")
class IgnoresTargetDtype(PlainReshard):
    """Never compares a target's dtype with its tensor's."""

    def check_target_dtype(self, target: Target, stored: Fragment) -> None:
        pass


@bug("dtype")
class TargetDtypeByWidth(PlainReshard):
    """Takes float16 for bfloat16, since they are equally wide."""

    def check_target_dtype(self, target: Target, stored: Fragment) -> None:
        require(itemsize(target.dtype) == itemsize(stored.dtype), "dtype_mismatch")


@bug("axis-order")
class TargetShapeBySize(PlainReshard):
    """Accepts a target whose tensor has as many elements."""

    def check_target_shape(self, target: Target, stored: Fragment) -> None:
        require(math.prod(target.global_shape) == math.prod(stored.global_shape), "shape_mismatch")


@bug("validation")
class IgnoresVersion(PlainReshard):
    """Never reads the version."""

    def parse(self, document: Any) -> ReshardDocument:
        return super().parse({**document, "version": 1})


@bug("validation")
class AcceptsDuplicateFragmentIds(PlainReshard):
    """Never compares fragment ids."""

    def check_unique(self, what: str, names: Sequence[str]) -> None:
        super().check_unique(what, [] if what == "fragment" else names)


@bug("validation")
class AcceptsDuplicateTargetKeys(PlainReshard):
    """Lets the later of two targets with one name win."""

    def check_unique(self, what: str, names: Sequence[str]) -> None:
        super().check_unique(what, [] if what == "target" else names)


@bug("validation")
class NegativeOffsetsWrap(PlainReshard):
    """Counts a target's negative offset from the end."""

    def parse(self, document: Any) -> ReshardDocument:
        for target in document.get("targets", ()):
            for axis, (start, size) in enumerate(
                zip(target["element_offset"], target["global_shape"], strict=False)
            ):
                target["element_offset"][axis] += size if start < 0 else 0
        return super().parse(document)


@bug("validation")
class ZipsUnequalLists(PlainReshard):
    """Ignores what an offset has beyond the tensor's rank."""

    def parse(self, document: Any) -> ReshardDocument:
        for fragment in document["fragments"]:
            del fragment["element_offset"][len(fragment["global_shape"]) :]
        return super().parse(document)


@bug("validation")
class RefusesUnknownFields(PlainReshard):
    """Refuses a target with a field that it does not know."""

    def parse(self, document: Any) -> ReshardDocument:
        known = Target.__dataclass_fields__.keys()
        require(all(target.keys() <= known for target in document.get("targets", ())), "invalid_document")
        return super().parse(document)
