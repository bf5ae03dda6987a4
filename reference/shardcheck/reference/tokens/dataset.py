"""The blocks of a split, as a torch Dataset."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Literal, SupportsIndex, TypeAlias

import torch
from torch.utils.data import Dataset

from shardcheck.contract.files import naming
from shardcheck.contract.operations import REQUEST_FILE, RawRequest
from shardcheck.layouts.fragments import parse
from shardcheck.reference.tokens.chain import verified_shards
from shardcheck.reference.tokens.shards import IndexRow, VerifiedShard
from shardcheck.tensors.dtypes import Array

Block: TypeAlias = dict[Literal["inputs", "targets"], dict[str, torch.Tensor]]


class TokenBlocks(Dataset[Block]):
    """One split of the folder that holds a MANIFEST.json.

    Opening checks every file of every split, and raises `Refusal`. After that an item reads only its own
    rows. Items already have a batch axis, so give a DataLoader `batch_size=None`.
    """

    def __init__(self, folder: str | os.PathLike[str], split: str) -> None:
        shards = verified_shards(Path(folder), split)
        self._sequences = [(shard, row) for shard in shards for row in shard.index]
        # Each sequence's first block, and then the total.
        self._starts = list(accumulate((row.n_span - 1 for _, row in self._sequences), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Block:
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"block {number} is out of range; the split has {len(self)}")
        number %= len(self)
        # Of sequences that share a start, all but the last have no blocks.
        sequence = bisect_right(self._starts, number) - 1
        shard, row = self._sequences[sequence]
        return _read_block(shard, row, row.gen_start - 1 + number - self._starts[sequence])

    def __iter__(self) -> Iterator[Block]:
        return (self[number] for number in range(len(self)))


@dataclass(frozen=True)
class _BlocksRequest:
    operation: str
    split: str


def requested_split(request: RawRequest) -> str:
    with naming(request.root / REQUEST_FILE):
        return parse(request.document, _BlocksRequest).split


def answer_blocks(request: RawRequest) -> dict[str, torch.Tensor]:
    """Every tensor of every block, named like `0/targets/labels`."""
    return {
        f"{number}/{group}/{name}": tensor
        for number, block in enumerate(TokenBlocks(request.root, requested_split(request)))
        for group, tensors in block.items()
        for name, tensor in tensors.items()
    }


def _read_block(shard: VerifiedShard, row: IndexRow, last_position: int) -> Block:
    first_position = max(0, last_position - shard.window + 1)
    first_target = last_position + 2
    valid = min(shard.slots, row.L - first_target)
    first_span_row = row.span_off + first_target - row.gen_start
    ranges = {
        "taps": (row.row_off + first_position - row.r0, last_position + 1 - first_position),
        # The anchor, and then the labels.
        "tokens": (row.tok_off + first_target - 1, valid + 1),
        **dict.fromkeys(("top_ids", "top_lp", "resid"), (first_span_row, valid)),
    }
    with shard.file.open() as stream:
        read = {name: _shared(shard.file.rows(stream, name, *rows)) for name, rows in ranges.items()}
    tokens = read["tokens"].long()
    return {
        "inputs": {
            "P": torch.tensor(last_position),
            "anchor": tokens[0],
            "positions": torch.arange(first_position, last_position + 1)[None],
            "taps": read["taps"][None],
        },
        "targets": {
            "position_mask": _padded(torch.ones(valid, dtype=torch.bool), shard.slots, False),
            "labels": _padded(tokens[1:], shard.slots, -1),
            "previous": _padded(tokens[:-1], shard.slots, 0),
            "top_ids": _padded(read["top_ids"].long(), shard.slots, -1),
            "top_logp": _padded(read["top_lp"], shard.slots, -torch.inf),
            "tail_mass": _padded(read["resid"], shard.slots, 1),
        },
    }


def _padded(valid: torch.Tensor, slots: int, filler: float) -> torch.Tensor:
    padded = valid.new_full((1, slots, *valid.shape[1:]), filler)
    padded[0, : len(valid)] = valid
    return padded


def _shared(rows: Array) -> torch.Tensor:
    """Without a copy, since a real block has megabytes of taps. Torch does not know NumPy's bfloat16."""
    return torch.from_numpy(rows.view("uint8")).view(getattr(torch, rows.dtype.name))
