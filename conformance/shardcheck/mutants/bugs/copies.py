"""Mistakes with replicas and ties."""

from collections.abc import Hashable, Sequence

import numpy as np

from shardcheck.layouts.fragments import Fragment, Target
from shardcheck.layouts.grouping import grouped
from shardcheck.mutants.bugs.plain_checks import Shard, Shards, require
from shardcheck.mutants.bugs.plain_reshard import PlainReshard
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.dtypes import Array


def close(a: Array, b: Array) -> bool:
    if a.dtype != np.float32 or a.shape != b.shape:
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    with np.errstate(invalid="ignore"):
        return np.allclose(a, b, equal_nan=True)


@bug("replicas", "replicas_joined")
class ConcatenatesReplicas(PlainReshard):
    """Joins the copies of a replicated tensor like shards."""

    def answer(self, target: Target, shards: Shards) -> Array:
        whole = super().answer(target, shards)
        if len(shards) > 1 and all(
            shard.content.shape == whole.shape == target.global_shape for shard in shards
        ):
            return np.concatenate([np.atleast_1d(shard.content) for shard in shards])
        return whole


@bug("replicas", "scale")
class SumsReplicas(PlainReshard):
    """Adds up the copies of a float32 shard."""

    def unpad(self, shard: Shard) -> Array:
        count = shard.record.replica.member_count
        if count == 1 or shard.record.dtype != "float32":
            return shard.content
        with np.errstate(all="ignore"):
            return np.asarray(shard.content * np.float32(count))


@bug("replicas", "unwritten", "shard_only")
class TakesEqualShardsForReplicas(PlainReshard):
    """Keeps one of several shards that have equal bytes."""

    def distinct(self, shards: Shards) -> Shards:
        return list({shard.content.tobytes(): shard for shard in shards}.values())


@bug("replicas", "shard_only", "shape_changed")
class TakesFirstShardForWhole(PlainReshard):
    """Takes every vector to be replicated, and returns rank 0's shard."""

    def answer(self, target: Target, shards: Shards) -> Array:
        if (
            len(target.global_shape) == 1
            and target.padded_shape == target.global_shape
            and not target.flat_range
        ):
            return min(shards, key=lambda shard: shard.record.box).content
        return super().answer(target, shards)


@bug("replicas")
class GroupsByNameAlone(PlainReshard):
    """Tells groups apart by group_id, without their box."""

    def replica_key(self, shard: Shard) -> Hashable:
        return shard.record.replica.group_id or id(shard.record)


@bug("replicas")
class GroupsWithoutFlatRange(PlainReshard):
    """Tells groups apart by group_id and box, without their flat range."""

    def replica_key(self, shard: Shard) -> Hashable:
        return shard.record.replica.group_id or id(shard.record), shard.record.box


@bug("replicas")
class MergesUndeclaredCopies(PlainReshard):
    """Drops any fragment whose box it has seen, replica or not."""

    def check_coverage(self, fragments: Sequence[Fragment]) -> None:
        super().check_coverage(list({(f.box, f.flat_range): f for f in fragments}.values()))


@bug("replicas")
class IgnoresMissingMembers(PlainReshard):
    """Is content with any one member of a group."""

    def check_members(self, group: Sequence[Fragment]) -> None:
        pass


@bug("replicas")
class OnlyCountsMembers(PlainReshard):
    """Counts a group's members, and does not read their indices."""

    def check_members(self, group: Sequence[Fragment]) -> None:
        require(all(f.replica.member_count == len(group) for f in group), "replica_mismatch")


@bug("replicas")
class IgnoresMemberCount(PlainReshard):
    """Wants indices from 0 without a hole, and so misses an absent last member."""

    def check_members(self, group: Sequence[Fragment]) -> None:
        require(sorted(f.replica.member_index for f in group) == list(range(len(group))), "replica_mismatch")


@bug("replicas")
class MembersAsSet(PlainReshard):
    """Compares indices as a set, so one may occur twice."""

    def check_members(self, group: Sequence[Fragment]) -> None:
        super().check_members(list({f.replica: f for f in group}.values()))


@bug("replicas")
class NeverComparesReplicas(PlainReshard):
    """Trusts that replicas are equal."""

    def check_copies(self, group: Shards) -> None:
        pass


@bug("replicas")
class ComparesFirstTwoReplicas(PlainReshard):
    """Compares member 0 with member 1, and no others."""

    def check_copies(self, group: Shards) -> None:
        super().check_copies([shard for shard in group if shard.record.replica.member_index < 2] or group)


@bug("replicas")
class ComparesDeclaredDigests(PlainReshard):
    """Compares replicas by their fragment_digest where they have one."""

    def check_copies(self, group: Shards) -> None:
        require(len({s.record.fragment_digest for s in group} - {None}) < 2, "replica_mismatch")


@bug("replicas")
class ComparesReplicasWithPadding(PlainReshard):
    """Compares replicas' whole payloads."""

    def check_copies(self, group: Shards) -> None:
        require(len({shard.payload.tobytes() for shard in group}) == 1, "replica_mismatch")


@bug("replicas")
class ReplicasNeedOnlyBeClose(PlainReshard):
    """Compares float32 replicas with a tolerance."""

    def same_copy(self, a: Array, b: Array) -> bool:
        return close(a, b)


@bug("replicas")
class NanReplicasDiffer(PlainReshard):
    """Refuses replicas that hold a NaN."""

    def same_copy(self, a: Array, b: Array) -> bool:
        return super().same_copy(a, b) and np.array_equal(a, b)


@bug("replicas")
class SignedZeroReplicasAgree(PlainReshard):
    """Accepts replicas that are equal as numbers."""

    def same_copy(self, a: Array, b: Array) -> bool:
        return super().same_copy(a, b) or np.array_equal(a, b)


@bug("ties")
class NeverComparesTies(PlainReshard):
    """Trusts that tied tensors are equal."""

    def same_tie(self, a: Array, b: Array) -> bool:
        return a.shape == b.shape and a.dtype == b.dtype


@bug("ties")
class AcceptsLoneTie(PlainReshard):
    """Accepts a tie group of one tensor."""

    def check_tie(self, tied: Sequence[Array]) -> None:
        super().check_tie([*tied, tied[0]])


@bug("ties")
class ComparesFirstTwoTies(PlainReshard):
    """Compares the first two tensors of a tie group, and no others."""

    def check_tie(self, tied: Sequence[Array]) -> None:
        super().check_tie(tied[:2])


@bug("ties")
class TiesIgnoreShape(PlainReshard):
    """Compares tied tensors without their shapes."""

    def same_tie(self, a: Array, b: Array) -> bool:
        return super().same_tie(a.ravel(), b.ravel())


@bug("ties")
class TiesIgnoreDtype(PlainReshard):
    """Compares tied tensors without their dtypes."""

    def same_tie(self, a: Array, b: Array) -> bool:
        return (a.shape, a.tobytes()) == (b.shape, b.tobytes())


@bug("ties")
class TiesNeedOnlyBeClose(PlainReshard):
    """Compares tied float32 tensors with a tolerance."""

    def same_tie(self, a: Array, b: Array) -> bool:
        return close(a, b)


@bug("ties")
class ComparesTiesShardByShard(PlainReshard):
    """Demands that tied tensors are cut alike."""

    def check_ties(self, tensors: Sequence[Shards]) -> None:
        super().check_ties(tensors)
        tied = [shards for shards in tensors if shards[0].record.tie_group_id is not None]
        for group in grouped(tied, lambda shards: shards[0].record.tie_group_id):
            require(len({frozenset(s.record.box for s in shards) for shards in group}) == 1, "tie_mismatch")


@bug("ties")
class ComparesWantedTiesOnly(PlainReshard):
    """Checks no tie unless a target names a tied tensor."""

    def check_ties(self, tensors: Sequence[Shards]) -> None:
        tied = {shards[0].record.logical_tensor_id for shards in tensors if shards[0].record.tie_group_id}
        if any(target.logical_tensor_id in tied for target in self.document.targets):
            super().check_ties(tensors)
