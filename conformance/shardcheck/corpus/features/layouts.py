"""Features of fragments and targets. A case with none has float32 matrices cut evenly by rows."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.positions import box_positions
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.dtypes import NUMPY

Record = Mapping[str, Any]

VOCABULARY = {
    **{dtype: f"A tensor of dtype {dtype}" for dtype in NUMPY if dtype != "float32"},
    "scalar": "A tensor with no dimensions",
    "high_rank": "A tensor with three or more dimensions",
    "empty_tensor": "A tensor with no elements",
    "empty_shard": "A piece with no elements, of a tensor that has some",
    "uneven": "Pieces of one tensor differ in size",
    "inner_cut": "A cut along a dimension other than the first",
    "tiles": "Cuts along two or more dimensions of one tensor",
    "irregular": "Stored boxes that do not form a grid",
    "many_ranks": "More than ten ranks",
    "source_multi_box": "A rank stores several pieces of one tensor",
    "source_padding": "A stored piece has padding",
    "source_flat": "A stored piece is a flat range",
    "shared_payload": "Several fragments lie in one payload",
    "replicas": "A piece is stored more than once",
    "ties": "Tied tensors",
    "buffers": "A persistent buffer",
    "optimizer_state": "Optimizer state",
    "components": "More than one component, such as a model and its adapter",
    "target_sharded": "A target is less than its whole tensor",
    "target_multi_box": "A rank wants several pieces of one tensor",
    "target_padding": "A target has padding",
    "target_flat": "A target is a flat range",
    "target_partial": "The distinct targets of a tensor leave a gap or overlap",
}


def dtype_features(dtypes: Iterable[str]) -> set[str]:
    return set(dtypes) - {"float32"}


def source_features(fragments: Sequence[Record]) -> set[str]:
    ranks = [dict(fragment["topology_coordinates"]).get("rank", 0) for fragment in fragments]
    payloads = {(fragment["payload_file"], fragment["payload_key"]) for fragment in fragments}
    return _side_features("source", fragments, ranks) | _true(
        shared_payload=len(payloads) < len(fragments),
        replicas=any(fragment["replica"]["member_count"] > 1 for fragment in fragments),
        ties=any(fragment["tie_group_id"] is not None for fragment in fragments),
        buffers=any(fragment["role"] == "persistent_buffer" for fragment in fragments),
        optimizer_state=any(fragment["role"] == "optimizer_state" for fragment in fragments),
        components=len({fragment["component_id"] for fragment in fragments}) > 1,
        irregular=not all(map(_is_grid, _by_tensor(fragments))),
    )


def target_features(targets: Sequence[Record]) -> set[str]:
    return _side_features("target", targets, [target["rank"] for target in targets]) | _true(
        target_sharded=any(_size(target) != math.prod(target["global_shape"]) for target in targets),
        target_partial=not all(map(_tiles_its_tensor, _by_tensor(targets))),
    )


def _side_features(side: str, parts: Sequence[Record], ranks: Sequence[int]) -> set[str]:
    held = Counter(zip(ranks, (part["logical_tensor_id"] for part in parts), strict=True))
    sided = _true(
        multi_box=any(count > 1 for count in held.values()),
        padding=any(any(part["padding"]["before"] + part["padding"]["after"]) for part in parts),
        flat=any(part.get("flat_range") for part in parts),
    )
    found = dtype_features(part["dtype"] for part in parts) | _true(many_ranks=len(set(ranks)) > 10)
    return found.union((f"{side}_{name}" for name in sided), *map(_tensor_features, _by_tensor(parts)))


def _tensor_features(parts: Sequence[Record]) -> set[str]:
    shape = parts[0]["global_shape"]
    cut = {dim for part in parts for dim, size in enumerate(shape) if part["element_extent"][dim] != size}
    return _true(
        scalar=not shape,
        high_rank=len(shape) > 2,
        empty_tensor=0 in shape,
        empty_shard=0 not in shape and not all(map(_size, parts)),
        uneven=len({(*part["element_extent"], _size(part)) for part in parts}) > 1,
        inner_cut=any(cut),
        tiles=len(cut) > 1,
    )


def _is_grid(parts: Sequence[Record]) -> bool:
    filled = [part for part in parts if _size(part)]
    for dim, size in enumerate(parts[0]["global_shape"]):
        spans = {(part["element_offset"][dim], part["element_extent"][dim]) for part in filled}
        if filled and sum(length for _, length in spans) != size:
            return False
    return True


def _tiles_its_tensor(parts: Sequence[Record]) -> bool:
    shape = parts[0]["global_shape"]
    distinct = set()
    for part in parts:
        box = Box(part["element_offset"], part["element_extent"])
        distinct.add(tuple(box_positions(shape, box, part.get("flat_range"))))
    return sorted(position for held in distinct for position in held) == list(range(math.prod(shape)))


def _by_tensor(parts: Sequence[Record]) -> list[list[Record]]:
    return grouped(parts, lambda part: part["logical_tensor_id"])


def _size(part: Record) -> int:
    start, stop = part.get("flat_range") or (0, math.prod(part["element_extent"]))
    return int(stop - start)


def _true(**conditions: bool) -> set[str]:
    return {name for name, holds in conditions.items() if holds}
