"""A correct reader of token shards: the reference's checks, then steps that a seeded bug can replace."""

from types import ModuleType
from typing import ClassVar, NamedTuple

import numpy as np

from shardcheck.kit.request import Request
from shardcheck.mutants.bugs.patched_reference import Mistaken
from shardcheck.reference import tokens
from shardcheck.reference.tokens.chain import verified_shards
from shardcheck.reference.tokens.dataset import requested_split
from shardcheck.reference.tokens.shards import IndexRow
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array


class LoadedShard(NamedTuple):
    window: int
    slots: int
    tensors: dict[str, Array]


class TokenReader(Mistaken):
    package: ClassVar[ModuleType] = tokens

    def blocks(self, request: Request) -> dict[str, Array]:
        with self.mistaken():
            verified = verified_shards(request.root, requested_split(request))
        blocks = []
        for each in verified:
            shard = LoadedShard(each.window, each.slots, tensorfile.decode(each.file.path.read_bytes()))
            blocks += [self.block(shard, row, at) for row in each.index for at in self.positions(shard, row)]
        return {f"{n}/{name}": array for n, block in enumerate(blocks) for name, array in block.items()}

    def positions(self, shard: LoadedShard, row: IndexRow) -> range:
        return range(row.gen_start - 1, row.L - 2)

    def block(self, shard: LoadedShard, row: IndexRow, position: int) -> dict[str, Array]:
        window, targets = self.window(shard, position), position + 2 + np.arange(shard.slots)
        mask = self.mask(shard, row, targets)
        stored = {
            "labels": self.tokens(shard, row, targets),
            "previous": self.tokens(shard, row, targets - 1),
            **{
                name: shard.tensors[tensor].take(self.span_rows(row, targets), 0, mode="clip")
                for name, tensor in (("top_ids", "top_ids"), ("top_logp", "top_lp"), ("tail_mass", "resid"))
            },
        }
        stored["top_ids"] = stored["top_ids"].astype(np.int64)
        for name, filler in self.fillers().items():
            stored[name][~mask] = filler
        return {
            "inputs/P": np.array(position),
            "inputs/anchor": self.tokens(shard, row, np.array(position + 1)),
            "inputs/positions": window[None],
            "inputs/taps": self.taps(shard, row, window)[None],
            "targets/position_mask": mask[None],
            **{f"targets/{name}": array[None] for name, array in stored.items()},
        }

    def window(self, shard: LoadedShard, position: int) -> Array:
        return np.arange(max(0, position - shard.window + 1), position + 1)

    def taps(self, shard: LoadedShard, row: IndexRow, window: Array) -> Array:
        return np.asarray(shard.tensors["taps"].take(row.row_off + window - row.r0, 0, mode="clip"))

    def tokens(self, shard: LoadedShard, row: IndexRow, positions: Array) -> Array:
        return np.array(shard.tensors["tokens"].take(row.tok_off + positions, mode="clip"), np.int64)

    def span_rows(self, row: IndexRow, targets: Array) -> Array:
        return np.asarray(targets + row.span_off - row.gen_start)

    def mask(self, shard: LoadedShard, row: IndexRow, targets: Array) -> Array:
        return targets < row.L

    def fillers(self) -> dict[str, float]:
        return {"labels": -1, "previous": 0, "top_ids": -1, "top_logp": -np.inf, "tail_mass": 1}
