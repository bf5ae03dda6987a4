"""Drawing a layout for some tensors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardcheck.strategies.choices import Choices
from shardcheck.tensors.boxes import chunk

Shapes = Mapping[str, Sequence[int]]


def draw_layout(choose: Choices, shapes: Shapes, side: str) -> dict[str, Any]:
    """`side` is "source" or "target"."""
    if side == "target" and not choose.allows("target_sharded"):
        return {}
    needs = ("irregular",) if side == "source" else ("target_partial",)
    if choose.sometimes("uneven", "inner_cut", "tiles", *needs):
        return {"box": [box for name, shape in shapes.items() for box in _boxes(choose, name, shape, side)]}
    mesh = {"tp": choose.number(1, 5)}
    if choose.sometimes(one_in=3):
        mesh = {"dp": choose.number(1, 3), "tp": min(mesh["tp"], 4 if choose.allows("many_ranks") else 3)}
    elif choose.sometimes("many_ranks", one_in=15):
        mesh["tp"] += 10
    layout: dict[str, Any] = {"mesh": mesh}
    # The first axis either splits flat buffers or cuts boxes.
    is_flat = choose.sometimes(f"{side}_flat", f"{side}_padding", "uneven", one_in=6)
    cutting = dict(list(mesh.items())[is_flat:])
    rules = [_rule(choose, name, shape, cutting, side) for name, shape in shapes.items()]
    # Beside a cut tensor, a replicated one may lie elsewhere in each rank's buffer, so its copies overlap.
    can_join = side == "target" or len({"dims" in rule for rule in rules}) == 1
    if rules := [rule for rule in rules if len(rule) > 1]:
        layout["shard"] = rules
    if is_flat:
        flat = {"align": choose.number(1, 3), "joined": can_join and not choose.sometimes(one_in=2)}
        layout["flat"] = [{"match": "*", "over": next(iter(mesh)), **flat}]
    if side == "source" and (not choose.allows("replicas") or choose.sometimes()):
        layout["deduplicate"] = True
    return {} if layout == {"mesh": {"tp": 1}} else layout


def _rule(
    choose: Choices, name: str, shape: Sequence[int], mesh: Mapping[str, int], side: str
) -> dict[str, Any]:
    rule: dict[str, Any] = {"match": name}
    dims: dict[str, int] = {}
    left = list(shape)
    for axis, count in mesh.items():
        options = [
            dim
            for dim, size in enumerate(left)
            if (dim == 0 or choose.allows("inner_cut"))
            and (set(dims.values()) <= {dim} or choose.allows("tiles"))
            and (size % count == 0 or choose.allows("uneven"))
            and (chunk(0, size, count, count - 1)[1] or choose.allows("empty_shard"))
        ]
        if options and not choose.sometimes(one_in=6):
            dims[axis] = choose.pick(options)
            left[dims[axis]] //= count
    if dims:
        rule["dims"] = dims
        length = shape[next(iter(dims.values()))]
        if len(dims) > 1 and choose.sometimes():
            rule["order"] = list(reversed(dims))
        if length > 1 and choose.sometimes(f"{side}_multi_box", "uneven", one_in=6):
            first = choose.number(1, length - 1)
            rule["sections"] = [first, length - first]
        if choose.sometimes(f"{side}_padding", "uneven", one_in=6):
            rule["pad_to"] = choose.number(2, 8)
    return rule | _padding(choose, len(shape), side)


def _padding(choose: Choices, axes: int, side: str) -> dict[str, Any]:
    if not (axes and choose.sometimes(f"{side}_padding", one_in=6)):
        return {}
    return {"before": choose.numbers(axes, 0, 2), "after": choose.numbers(axes, 0, 2)}


def _boxes(choose: Choices, name: str, shape: Sequence[int], side: str) -> Iterator[dict[str, Any]]:
    if side == "source":
        boxes = list(_tiling(choose, [0] * len(shape), list(shape), depth=3))
    else:
        offsets = [[choose.number(0, max(size - 1, 0)) for size in shape] for _ in range(choose.number(1, 3))]
        boxes = [
            (at, [choose.number(min(n, 1), n - a) for a, n in zip(at, shape, strict=True)]) for at in offsets
        ]
    for index, (offset, extent) in enumerate(boxes):
        rank = choose.number(0, 3) if choose.allows(f"{side}_multi_box") else index
        box = {"tensor": name, "rank": rank, "offset": offset, "extent": extent}
        if math.prod(extent) > 1 and choose.sometimes(f"{side}_flat", f"{side}_multi_box", one_in=8):
            middle = choose.number(1, math.prod(extent) - 1)
            yield box | {"flat_range": [0, middle]} | _padding(choose, 1, side)
            yield box | {"flat_range": [middle, math.prod(extent)], "rank": choose.number(0, 3)}
        else:
            yield box | _padding(choose, len(shape), side)


def _tiling(
    choose: Choices, offset: list[int], extent: list[int], depth: int
) -> Iterator[tuple[list[int], list[int]]]:
    """Cut the box in two, and then each half in its own way."""
    dims = [dim for dim, size in enumerate(extent) if size > 1]
    if not (dims and depth and choose.pick([False, True, True])):
        yield offset, extent
        return
    dim = choose.pick(dims)
    first = choose.number(1, extent[dim] - 1)
    for start, length in ((offset[dim], first), (offset[dim] + first, extent[dim] - first)):
        part = [*offset[:dim], start, *offset[dim + 1 :]], [*extent[:dim], length, *extent[dim + 1 :]]
        yield from _tiling(choose, *part, depth - 1)
