"""Mistakes in reading token shards as blocks."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from shardcheck.contract.dtypes import Array
from shardcheck.mutants.bugs.token_reader import LoadedShard, Record, Row, TokenReader, require
from shardcheck.mutants.seeding import bug


@bug("token-blocks")
class PartialBlocksDropped(TokenReader):
    """Stops at the last block whose K slots are all valid."""

    def positions(self, shard: LoadedShard, row: Row) -> range:
        return range(row.gen_start - 1, row.length - 1 - shard.sidecar["K"])


@bug("token-blocks")
class EmptyLastBlock(TokenReader):
    """Goes on to a block whose slots are all masked."""

    def positions(self, shard: LoadedShard, row: Row) -> range:
        return range(row.gen_start - 1, row.length - 1)


@bug("token-blocks", "tail_not_masked")
class TailRunsIntoNextSequence(TokenReader):
    """Masks at the end of the file's tokens, not of the sequence's."""

    def mask(self, shard: LoadedShard, row: Row, targets: Array) -> Array:
        return row.tok_off + targets < len(shard.tensors["tokens"])


@bug("token-blocks", "tail_not_masked")
class TailMaskedOneLate(TokenReader):
    """Takes position L for a valid target."""

    def mask(self, shard: LoadedShard, row: Row, targets: Array) -> Array:
        return targets <= row.length


@bug("token-blocks")
class TokenZeroMasked(TokenReader):
    """Takes token 0 for padding."""

    def mask(self, shard: LoadedShard, row: Row, targets: Array) -> Array:
        return np.where(self.tokens(shard, row, targets) == 0, False, super().mask(shard, row, targets))


@bug("token-blocks", "tail_not_masked")
class PreviousNotMasked(TokenReader):
    """Leaves the token before a masked slot in `previous`."""

    def fillers(self) -> dict[str, float]:
        return {name: filler for name, filler in super().fillers().items() if name != "previous"}


@bug("token-blocks", "tail_not_masked")
class MaskedTailMassIsZero(TokenReader):
    """Fills a masked slot's tail mass with 0."""

    def fillers(self) -> dict[str, float]:
        return super().fillers() | {"tail_mass": 0}


@bug("token-blocks")
class WindowNotClamped(TokenReader):
    """Lets a window start before position 0."""

    def window(self, shard: LoadedShard, position: int) -> Array:
        return np.arange(position - shard.sidecar["W"] + 1, position + 1)


@bug("token-blocks")
class WindowNeverSlides(TokenReader):
    """Starts every window at position 0."""

    def window(self, shard: LoadedShard, position: int) -> Array:
        return np.arange(position + 1)


@bug("token-blocks", "shifted")
class TapsIndexedByPosition(TokenReader):
    """Forgets that a sequence's taps start at r0."""

    def taps(self, shard: LoadedShard, row: Row, window: Array) -> Array:
        return super().taps(shard, replace(row, r0=0), window)


@bug("token-blocks", "shifted")
class TapsAtTokenOffset(TokenReader):
    """Finds a sequence's taps by tok_off, not row_off."""

    def taps(self, shard: LoadedShard, row: Row, window: Array) -> Array:
        return super().taps(shard, replace(row, row_off=row.tok_off), window)


@bug("token-blocks", "dtype_changed", "special_values")
class TapsThroughFloat16(TokenReader):
    """Holds taps as float16 on the way."""

    def taps(self, shard: LoadedShard, row: Row, window: Array) -> Array:
        taps = super().taps(shard, row, window)
        with np.errstate(all="ignore"):
            return taps.astype(np.float16).astype(taps.dtype)


@bug("token-blocks", "dtype_changed")
class TokensInSixteenBits(TokenReader):
    """Holds tokens as uint16 on the way."""

    def tokens(self, shard: LoadedShard, row: Row, positions: Array) -> Array:
        return super().tokens(shard, row, positions).astype(np.uint16).astype(np.int64)


@bug("token-blocks", "shifted")
class CandidatesOfPreviousToken(TokenReader):
    """Takes a slot's top-k row from the position that predicts it."""

    def span_rows(self, row: Row, targets: Array) -> Array:
        return super().span_rows(row, targets - 1)


@bug("token-blocks", "shifted")
class SpanOffsetForgotten(TokenReader):
    """Reads every sequence's top-k rows from the start of the file."""

    def span_rows(self, row: Row, targets: Array) -> Array:
        return super().span_rows(replace(row, span_off=0), targets)


@bug("token-blocks", "shard_order")
class TokenFilesSortedByName(TokenReader):
    """Reads files in the order of their names, not the manifest's."""

    def entries(self, split: Record) -> list[Record]:
        return sorted(split["files"], key=lambda entry: entry["file"])


@bug("token-blocks")
class EverySplitServed(TokenReader):
    """Gives the blocks of all splits."""

    def wanted(self, shards: list[LoadedShard], asked: str) -> list[LoadedShard]:
        return shards


@bug("token-blocks")
class OtherSplitsUnchecked(TokenReader):
    """Checks only the split that was asked for."""

    def splits_to_check(self, manifest: Record, asked: str) -> Iterable[str]:
        return [asked]


@bug("token-blocks")
class PlumbingErrorsIgnored(TokenReader):
    """Does not look at the writer's own checks."""

    def check_writer(self, manifest: Record) -> None:
        pass


@bug("token-blocks")
class SidecarPathUnchecked(TokenReader):
    """Checks where a shard lies, but not its sidecar."""

    def check_paths(self, entry: Record) -> None:
        super().check_paths(entry | {"sidecar": entry["file"]})


@bug("token-blocks")
class SidecarNotHashed(TokenReader):
    """Trusts a sidecar without hashing it."""

    def check_sidecar_hash(self, text: bytes, entry: Record) -> None:
        pass


@bug("token-blocks")
class TokenShardNotHashed(TokenReader):
    """Compares the two listed hashes of a shard with each other, and not with its bytes."""

    def check_shard_hash(self, payload: bytes, shard: LoadedShard) -> None:
        require(shard.entry["sha256"] == shard.sidecar["sha256"], "the shard's hash")


@bug("token-blocks")
class TokenShardMetadataIgnored(TokenReader):
    """Checks the schema and split in the sidecar alone."""

    def check_labels(self, shard: LoadedShard) -> None:
        super().check_labels(replace(shard, metadata=shard.sidecar))


@bug("token-blocks")
class SeqIndexTrusted(TokenReader):
    """Does not check the arithmetic of seq_index."""

    def check_index(self, shard: LoadedShard) -> None:
        pass


@bug("token-blocks")
class TokensNotHashed(TokenReader):
    """Ignores tokens_sha256."""

    def check_tokens(self, shard: LoadedShard) -> None:
        pass


@bug("token-blocks")
class RowPosTrusted(TokenReader):
    """Does not look at row_pos."""

    def check_row_pos(self, shard: LoadedShard) -> None:
        pass


@bug("token-blocks")
class SeqIdsUniquePerFile(TokenReader):
    """Looks for a repeated seq_id within each file only."""

    def check_ids(self, shards: list[LoadedShard]) -> None:
        for shard in shards:
            super().check_ids([shard])


@bug("token-blocks")
class DocumentLeakAccepted(TokenReader):
    """Lets a source document be in two splits."""

    def check_documents(self, shards: list[LoadedShard]) -> None:
        pass


@bug("token-blocks")
class DocumentReuseRefused(TokenReader):
    """Refuses a source document that two files of one split use."""

    def check_documents(self, shards: list[LoadedShard]) -> None:
        super().check_documents([replace(shard, split=shard.entry["file"]) for shard in shards])


@bug("token-blocks")
class EmptySplitAccepted(TokenReader):
    """Answers a split that has no blocks."""

    def check_not_empty(self, blocks: list[dict[str, Array]]) -> None:
        pass
