"""The rules that need the bytes: checksums, replicas, ties, and a source that stays as it is."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from shardcheck.checkpoints.engine.ranks import RankGroup
from shardcheck.checkpoints.engine.streaming import in_parallel
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage.checksums import Checksum, follow
from shardcheck.checkpoints.storage.files import Expectation, SourceFile
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output, box_target, move_of
from shardcheck.checkpoints.tensors.windows import box_window, content_window, is_run
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.fragments import Fragment
from shardcheck.reference.copies import Copy
from shardcheck.reference.validation import tie_groups
from shardcheck.tensors.boxes import Box, TensorInfo
from shardcheck.tensors.dtypes import itemsize

_SLICE_BYTES = 64 * 2**20


@contextmanager
def verified(
    checkpoint: Checkpoint, workers: Workers, reads: Iterable[tuple[Output, int]] = ()
) -> Iterator[None]:
    """Check the checkpoint as the body reads it, and afterwards whatever the body did not read.

    `reads` has what the body will produce and on which rank, so that a rank checks what it reads anyway.
    """
    _check_same_files(checkpoint, workers.ranks)
    mine = _follow_checksums(checkpoint, workers.ranks, reads)
    yield
    workers.ranks.each(lambda: _finish(mine, workers))
    _check_fragments(checkpoint, workers)
    _check_ties(checkpoint, workers)
    workers.ranks.each(checkpoint.source.check_unchanged)


def _check_same_files(checkpoint: Checkpoint, ranks: RankGroup) -> None:
    seen = ranks.each(lambda: {name: file.size for name, file in checkpoint.source.files.items()})
    for rank, files in enumerate(seen):
        if files != seen[0]:
            cause = f"ranks 0 and {rank} see different files there; it must be on a shared file system"
            raise Refusal(f"{checkpoint.source.path}: {cause}", "corrupt_file")


def _follow_checksums(
    checkpoint: Checkpoint, ranks: RankGroup, reads: Iterable[tuple[Output, int]]
) -> list[Checksum]:
    readers: dict[tuple[SourceFile, int], set[int]] = defaultdict(set)
    for output, rank in reads if ranks.size > 1 else ():
        for move in output.moves:
            readers[move.payload.file, move.payload.start].add(rank)
    mine: list[Checksum] = []
    loads = [0] * ranks.size
    digests = _digests_of_ranges(checkpoint)
    for file in checkpoint.source.files.values():
        followed = []
        for wanted in file.expectations + digests.pop(file, []):
            owner = min(sorted(readers.get((file, wanted.start), range(ranks.size))), key=loads.__getitem__)
            loads[owner] += wanted.length
            if owner == ranks.rank:
                followed.append(Checksum(file, wanted))
        follow(file, followed)
        mine += followed
    return mine


def _digests_of_ranges(checkpoint: Checkpoint) -> dict[SourceFile, list[Expectation]]:
    """Those of the fragments whose elements lie side by side. `_check_fragments` takes the others."""
    found = defaultdict(list)
    for fragment in (each for tensor in checkpoint.tensors.values() for each in tensor.fragments):
        if fragment.fragment_digest and is_run(content := content_window(fragment)):
            payload, what = checkpoint.payloads[fragment.fragment_id], f"fragment {fragment.fragment_id!r}"
            size, count = itemsize(payload.dtype), fragment.content.size
            start = payload.start + content.start * size if count else payload.start
            found[payload.file].append(Expectation(start, count * size, fragment.fragment_digest, what))
    return found


def _finish(checksums: list[Checksum], workers: Workers) -> None:
    left = {each: each.stop - each.position for each in checksums if not each.passed}
    if not left:
        return
    advance = workers.progress("Checking", sum(left.values()))
    # A round takes a slice of each, so that threads do not queue for one.
    rounds = range(max(left.values()) // _SLICE_BYTES + 1)
    tasks = (each for done in rounds for each, length in left.items() if done * _SLICE_BYTES <= length)
    in_parallel(tasks, lambda: lambda each: advance(each.advance(_SLICE_BYTES)))


def _check_fragments(checkpoint: Checkpoint, workers: Workers) -> None:
    """Replicas, and the digests that are not of a range of a file."""
    groups = [group for tensor in checkpoint.tensors.values() for group in tensor.groups]
    unknown = [
        member
        for group in groups
        for member in group
        if (not is_run(content_window(member)) if member.fragment_digest else len(group) > 1)
    ]
    found = workers.sha256("Checking fragments", [_elements(checkpoint, member) for member in unknown])
    digests = {member.fragment_id: digest for member, digest in zip(unknown, found, strict=True)}
    for member in unknown:
        if member.fragment_digest not in (None, digests[member.fragment_id]):
            path = checkpoint.payloads[member.fragment_id].file.path
            cause = "is damaged: it does not have its fragment_digest"
            raise Refusal(f"{path}: fragment {member.fragment_id!r} {cause}", "digest_mismatch")
    for first, *others in groups:
        for other in others:
            if len({each.fragment_digest or digests[each.fragment_id] for each in (first, other)}) > 1:
                pair = f"{first.fragment_id!r} and {other.fragment_id!r}"
                cause = f"the replicas {pair} of {first.logical_tensor_id!r} hold different bytes"
                raise Refusal(f"{checkpoint.source.path}: {cause}", "replica_mismatch")


def _elements(checkpoint: Checkpoint, fragment: Fragment) -> Output:
    """Its elements as a tensor of their own."""
    shape = fragment.content.extent
    copies = [Copy(fragment, content_window(fragment), box_window(Box.whole(shape), shape))]
    moves = [move_of(copy, checkpoint.payloads[fragment.fragment_id]) for copy in copies if 0 not in shape]
    return Output(box_target(fragment.fragment_id, TensorInfo(shape, fragment.dtype)), moves)


def _check_ties(checkpoint: Checkpoint, workers: Workers) -> None:
    for group, tied in tie_groups(checkpoint.tensors).items():
        if len(set(workers.sha256("Checking ties", [checkpoint.whole(tensor.name) for tensor in tied]))) > 1:
            names = ", ".join(repr(tensor.name) for tensor in tied)
            cause = f"tie group {group!r} ({names}) holds different bytes"
            raise Refusal(f"{checkpoint.source.path}: {cause}", "tie_mismatch")
