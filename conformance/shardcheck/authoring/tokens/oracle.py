"""The expected blocks, from whole sequences. It never sees a shard, an offset or an index."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardcheck.authoring.tokens.sequences import Sequence, ShardDraft
from shardcheck.tensors.dtypes import Array


def answer(shards: Iterable[ShardDraft]) -> dict[str, Array]:
    blocks = (
        block
        for shard in shards
        for sequence in shard.sequences
        for block in _blocks(sequence, shard.parameters["W"], shard.parameters["K"])
    )
    return {f"{number}/{name}": array for number, block in enumerate(blocks) for name, array in block.items()}


def _blocks(sequence: Sequence, window: int, slots: int) -> Iterator[dict[str, Array]]:
    tokens = sequence.tokens.astype(np.int64)
    position = np.arange(len(tokens), dtype=np.int64)

    def with_tail(rows: Array, filler: float) -> Array:
        return np.concatenate([rows, np.full((slots, *rows.shape[1:]), filler, rows.dtype)])

    # Row t of each is what a slot that targets t holds, past the end too.
    targets = {
        "position_mask": with_tail(np.ones(len(tokens), bool), False),
        "labels": with_tail(tokens, -1),
        "previous": with_tail(np.roll(tokens, 1), 0),
        "top_ids": with_tail(sequence.top_ids.astype(np.int64), -1),
        "top_logp": with_tail(sequence.top_lp, -np.inf),
        "tail_mass": with_tail(sequence.resid, 1),
    }
    # Each generated token but the last is an anchor, and the window ends just before it.
    for anchor in range(sequence.gen_start, len(tokens) - 1):
        yield {
            "inputs/P": np.array(anchor - 1, np.int64),
            "inputs/anchor": np.array(tokens[anchor]),
            "inputs/positions": position[:anchor][None, -window:],
            "inputs/taps": sequence.taps[:anchor][None, -window:],
            **{f"targets/{name}": rows[anchor + 1 :][None, :slots] for name, rows in targets.items()},
        }
