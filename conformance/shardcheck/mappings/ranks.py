"""Which ranks get a statement's result, and which share of it each gets."""

import math
from typing import Any, NamedTuple

import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.tensors import views
from shardcheck.tensors.views import View

# Each axis that ranks share, with the number of its shares.
Cuts = tuple[tuple[int, int], ...]


class Deal(NamedTuple):
    """A line's attributes `shard` and `shares`, and the ranks that its `on` chooses."""

    shard: Any = None
    shares: Any = None
    holders: tuple[int, ...] | None = None

    def dealt(self, name: str, view: View, ranks: int) -> dict[str, View]:
        """Under names such as `rank1/w`. Raises `Refusal`."""
        if ranks == 1:
            if self != Deal():
                raise Refusal("a statement with shard, shares or on needs a line `ranks N`")
            return {name: view}
        holders = range(ranks) if self.holders is None else self.holders
        if not holders:
            raise Refusal(f"none of the {ranks} ranks gets {name!r}")
        cuts, made = self._cuts(name, view, len(holders)), {}
        blocks = [*np.ndindex(*(count for _, count in cuts))]
        for turn, rank in enumerate(holders):
            share = view
            for (axis, count), index in zip(cuts, blocks[turn % len(blocks)], strict=True):
                share = views.share(share, axis, index, count)
            made[f"rank{rank}/{name}"] = share
        return made

    def _cuts(self, name: str, view: View, holders: int) -> Cuts:
        axes = _listed(self.shard)
        counts = [holders] * bool(axes) if self.shares is None else _listed(self.shares)
        if len(axes) != len(counts):
            raise Refusal("shares gives one count for each axis in shard")
        for axis in (axis for axis in axes if axis not in range(len(view.shape))):
            raise Refusal(f"shard is {axis}, and {name!r} {list(view.shape)} has no such axis")
        if min(counts, default=1) < 1 or holders % math.prod(counts):
            raise Refusal(f"shares is {self.shares}, which does not divide the {holders} ranks of {name!r}")
        return tuple(zip(axes, counts, strict=True))


def _listed(sizes: Any) -> list[int]:
    return sizes if isinstance(sizes, list) else [] if sizes is None else [sizes]
