"""Recognising captured boxes as the work of a mesh, which converters that read rank files must be told."""

import glob
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from shardcheck.layouts.layout import Layout, ShardRule
from shardcheck.layouts.placement import place
from shardcheck.tensors.boxes import Box, Shape, TensorInfo

Table = Mapping[str, Any]
Holdings = tuple[tuple[int, Box], ...]

# Every tensor is matched against every rule, so beyond this many the boxes are quicker.
_MOST_RULES = 1000


def as_mesh(shapes: Mapping[str, Shape], boxes: Sequence[Table], axes: tuple[str, str]) -> Table | None:
    """A layout that gives every rank exactly these boxes. The first axis copies and the second cuts."""
    held: dict[str, list[tuple[int, Box]]] = defaultdict(list)
    for box in boxes:
        if box.keys() != {"tensor", "rank", "offset", "extent"}:
            return None
        held[box["tensor"]].append((box["rank"], Box(tuple(box["offset"]), tuple(box["extent"]))))
    world_size = 1 + max((box["rank"] for box in boxes), default=0)
    if world_size == 1 or any(len(pieces) != world_size for pieces in held.values()):
        return None
    for parts in (parts for parts in range(world_size, 1, -1) if world_size % parts == 0):
        copies = world_size // parts
        cuts = {
            name: _cuts(shape, copies, parts).get(tuple(sorted(held[name]))) for name, shape in shapes.items()
        }
        if None not in cuts.values():
            usual, _ = Counter(cuts.values()).most_common(1)[0]
            rules = {glob.escape(name): cut for name, cut in cuts.items() if cut != usual} | {"*": usual}
            layout = {
                "mesh": {axes[0]: copies, axes[1]: parts} if copies > 1 else {axes[1]: parts},
                "shard": [
                    {"match": match, "dims": {axes[1]: cut[0]}} if cut else {"match": match}
                    for match, cut in rules.items()
                ],
            }
            return layout if len(rules) <= _MOST_RULES else None
    return None


@cache
def _cuts(shape: Shape, copies: int, parts: int) -> dict[Holdings, Shape]:
    """What the ranks would hold if no dimension were cut, or one, and which that is."""
    found: dict[Holdings, Shape] = {}
    for cut in [(), *((dim,) for dim in range(len(shape)))]:
        rule = ShardRule("*", {"parts": cut[0]} if cut else {})
        pieces = place(Layout({"copies": copies, "parts": parts}, (rule,)), {"": TensorInfo(shape, "uint8")})
        found.setdefault(tuple((piece.rank, piece.box) for piece in pieces), cut)
    return found
