"""Mistakes in reading token shards as blocks."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from shardcheck.mutants.bugs.token_reader import LoadedShard, TokenReader
from shardcheck.mutants.seeding import bug
from shardcheck.reference.tokens.shards import IndexRow
from shardcheck.tensors.dtypes import Array


@bug("token-blocks")
class PartialBlocksDropped(TokenReader):
    """Stops at the last block whose K slots are all valid."""

    def positions(self, shard: LoadedShard, row: IndexRow) -> range:
        return range(row.gen_start - 1, row.L - 1 - shard.slots)


@bug("token-blocks")
class EmptyLastBlock(TokenReader):
    """Goes on to a block whose slots are all masked."""

    def positions(self, shard: LoadedShard, row: IndexRow) -> range:
        return range(row.gen_start - 1, row.L - 1)


@bug("token-blocks", "tail_not_masked")
class TailRunsIntoNextSequence(TokenReader):
    """Masks at the end of the file's tokens, not of the sequence's."""

    def mask(self, shard: LoadedShard, row: IndexRow, targets: Array) -> Array:
        return row.tok_off + targets < len(shard.tensors["tokens"])


@bug("token-blocks", "tail_not_masked")
class TailMaskedOneLate(TokenReader):
    """Takes position L for a valid target."""

    def mask(self, shard: LoadedShard, row: IndexRow, targets: Array) -> Array:
        return targets <= row.L


@bug("token-blocks")
class TokenZeroMasked(TokenReader):
    """Takes token 0 for padding."""

    def mask(self, shard: LoadedShard, row: IndexRow, targets: Array) -> Array:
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
        return np.arange(position - shard.window + 1, position + 1)


@bug("token-blocks")
class WindowNeverSlides(TokenReader):
    """Starts every window at position 0."""

    def window(self, shard: LoadedShard, position: int) -> Array:
        return np.arange(position + 1)


@bug("token-blocks", "shifted")
class TapsIndexedByPosition(TokenReader):
    """Forgets that a sequence's taps start at r0."""

    def taps(self, shard: LoadedShard, row: IndexRow, window: Array) -> Array:
        return super().taps(shard, row._replace(r0=0), window)


@bug("token-blocks", "shifted")
class TapsAtTokenOffset(TokenReader):
    """Finds a sequence's taps by tok_off, not row_off."""

    def taps(self, shard: LoadedShard, row: IndexRow, window: Array) -> Array:
        return super().taps(shard, row._replace(row_off=row.tok_off), window)


@bug("token-blocks", "dtype_changed", "special_values")
class TapsThroughFloat16(TokenReader):
    """Holds taps as float16 on the way."""

    def taps(self, shard: LoadedShard, row: IndexRow, window: Array) -> Array:
        taps = super().taps(shard, row, window)
        with np.errstate(all="ignore"):
            return taps.astype(np.float16).astype(taps.dtype)


@bug("token-blocks", "dtype_changed")
class TokensInSixteenBits(TokenReader):
    """Holds tokens as uint16 on the way."""

    def tokens(self, shard: LoadedShard, row: IndexRow, positions: Array) -> Array:
        return super().tokens(shard, row, positions).astype(np.uint16).astype(np.int64)


@bug("token-blocks", "shifted")
class CandidatesOfPreviousToken(TokenReader):
    """Takes a slot's top-k row from the position that predicts it."""

    def span_rows(self, row: IndexRow, targets: Array) -> Array:
        return super().span_rows(row, targets - 1)


@bug("token-blocks", "shifted")
class SpanOffsetForgotten(TokenReader):
    """Reads every sequence's top-k rows from the start of the file."""

    def span_rows(self, row: IndexRow, targets: Array) -> Array:
        return super().span_rows(row._replace(span_off=0), targets)


@bug("token-blocks", "shard_order")
class TokenFilesSortedByName(TokenReader, place="_check_splits"):
    """Reads files in the order of their names, not the manifest's."""

    def mistake(self, right: Any, *arguments: Any) -> Any:
        splits = right(*arguments).items()
        return {name: sorted(shards, key=lambda shard: shard.file.path) for name, shards in splits}


@bug("token-blocks")
class EverySplitServed(TokenReader, place="_check_splits"):
    """Gives the blocks of all splits."""

    def mistake(self, right: Any, *arguments: Any) -> Any:
        splits = right(*arguments)
        return dict.fromkeys(splits, tuple(shard for shards in splits.values() for shard in shards))


@bug("token-blocks")
class OtherSplitsUnchecked(TokenReader, place="_read_manifest"):
    """Checks only the split that was asked for."""

    def mistake(self, right: Any, path: Path, split: str) -> Any:
        manifest = right(path, split)
        return structs.replace(manifest, splits={split: manifest.splits[split]})


@bug("token-blocks")
class PlumbingErrorsIgnored(TokenReader, place="_check_writer"):
    """Does not look at the writer's own checks."""


@bug("token-blocks")
class SidecarPathUnchecked(TokenReader, place="locate"):
    """Checks where a shard lies, but not its sidecar."""

    def mistake(self, right: Any, root: Path, name: str, field: str) -> Any:
        return root / name if field.endswith(".sidecar") else right(root, name, field)


@bug("token-blocks")
class SidecarNotHashed(TokenReader, place="_read_sidecar"):
    """Trusts a sidecar without hashing it."""

    def mistake(self, right: Any, path: Path, entry: Any, split: str) -> Any:
        return right(path, structs.replace(entry, sidecar_sha256=_sha256(path)), split)


@bug("token-blocks")
class TokenShardNotHashed(TokenReader, place="verify_shard_file"):
    """Compares the two listed hashes of a shard with each other, and not with its bytes."""

    def mistake(self, right: Any, path: Path, sha256: str) -> Any:
        return right(path, _sha256(path))


@bug("token-blocks")
class TokenShardMetadataIgnored(TokenReader, place="check_shard"):
    """Checks the schema and split in the sidecar alone."""

    def mistake(self, right: Any, file: Any, sidecar: Any, path: Path) -> Any:
        return right(
            replace(file, metadata={"schema": sidecar.schema, "split": sidecar.split}), sidecar, path
        )


@bug("token-blocks")
class SeqIndexTrusted(TokenReader, place="_check_index"):
    """Does not check the arithmetic of seq_index."""


@bug("token-blocks")
class TokensNotHashed(TokenReader, place="_check_tokens"):
    """Ignores tokens_sha256."""


@bug("token-blocks")
class RowPosTrusted(TokenReader, place="_check_positions"):
    """Does not look at row_pos."""


@bug("token-blocks")
class SeqIdsUniquePerFile(TokenReader, place="_Seen.add"):
    """Looks for a repeated seq_id within each file only."""

    def mistake(self, right: Any, seen: Any, *arguments: Any) -> Any:
        seen.sidecars.clear()
        right(seen, *arguments)


@bug("token-blocks")
class DocumentLeakAccepted(TokenReader, place="_Seen.add"):
    """Lets a source document be in two splits."""

    def mistake(self, right: Any, seen: Any, *arguments: Any) -> Any:
        seen.splits.clear()
        right(seen, *arguments)


@bug("token-blocks")
class DocumentReuseRefused(TokenReader, place="_Seen.add"):
    """Refuses a source document that two files of one split use."""

    def mistake(self, right: Any, seen: Any, sidecar: Any, path: Path) -> Any:
        right(seen, structs.replace(sidecar, split=str(path)), path)


@bug("token-blocks")
class EmptySplitAccepted(TokenReader, place="_check_has_blocks"):
    """Answers a split that has no blocks."""


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
