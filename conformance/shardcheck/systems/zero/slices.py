"""Where the slices that DeepSpeed's AutoTP and AutoEP leave on a rank lie in the whole parameters."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardcheck.checkpoints.files.rank_files import RankFile
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes
from shardcheck.layouts.grouping import grouped
from shardcheck.reference.geometry import strides_of
from shardcheck.tensors.boxes import Shape

LAYERS = "ds_autoep_layers"


class Holding(NamedTuple):
    name: str
    shape: Shape
    payload: Payload
    rank: int
    # The elements of its box that it holds, and where they start in the payload. None if it is the tensor.
    flat_range: tuple[int, int] | None = None
    start: int = 0
    role: str = "parameter"
    # Its box, if that is not the whole tensor.
    offset: Shape | None = None
    extent: Shape | None = None


class Slices:
    """From the maps in a file of model states. A parameter that no map cuts is whole on every rank."""

    def __init__(self, model: RankFile, tp: int) -> None:
        self._path, self._tp = model.file.path, tp
        self.layers: list[dict[str, Any]] = model.saved.get(LAYERS) or []
        self.ep = int(self.layers[0]["ep_size"]) if self.layers else 1
        # By name, and by a pattern that is the name escaped.
        self.experts = {
            name: entry
            for layer in self.layers
            for name, entry in self._maps(layer.get("affine_maps"), "expert").items()
        }
        info = model.saved.get("universal_checkpoint_info") or {}
        self._dense = self._maps(info.get("affine_map"), "tensor") if tp > 1 else {}

    def is_router_alias(self, name: str) -> bool:
        """AutoEP lists its router a second time, under the name that the model gave it."""
        return any(name.startswith(f"{layer['module_path']}.gate.") for layer in self.layers)

    def whole_shape(self, name: str, shape: Shape) -> Shape:
        entry = self._entry(name)
        return sizes(entry["logical_shape"]) if entry else shape

    def placed(self, piece: Holding, tp_rank: int, ep_rank: int = 0) -> Iterator[Holding]:
        """`piece` is of the rank's slice, as though that were the tensor."""
        if not (entry := self._entry(piece.name)):
            yield piece
            return
        shape = sizes(entry["logical_shape"])
        own = entry["ranks"][ep_rank if piece.name in self.experts else tp_rank]
        if sizes(own["shard_shape"]) != tuple(piece.shape):
            cause = f"{piece.name!r} is {list(piece.shape)}, where its map calls for {own['shard_shape']}"
            raise Refusal(f"{piece.payload.file.path}: {cause}", "shape_mismatch")
        piece = flat(piece)
        first, last = piece.flat_range or (0, 0)
        for part in (part for part in own["pieces"] if math.prod(part["shape"])):
            offset, extent, begin = self._box(piece.name, part, shape)
            low, high = max(first, begin), min(last, begin + math.prod(extent))
            if low < high:
                kept, start = (low - begin, high - begin), piece.start + low - first
                yield piece._replace(shape=shape, offset=offset, extent=extent, flat_range=kept, start=start)

    def _entry(self, name: str) -> Any:
        if name in self.experts or self._tp == 1:
            return self.experts.get(name)
        if (entry := self._dense.get(f"^{re.escape(name)}$")) is None:
            raise self._refusal(f"does not say how its tensor-parallel ranks cut {name!r}")
        return entry

    def _box(self, name: str, part: dict[str, Any], shape: Shape) -> tuple[Shape, Shape, int]:
        """Its offset and extent in the whole, and where it starts in the slice, in which it has no gaps."""
        extent, (start, steps), (begin, own_steps) = sizes(part["shape"]), part["source"], part["dest"]
        axes = zip(extent, steps, strides_of(shape), own_steps, strides_of(extent), strict=False)
        is_box = len(extent) == len(shape) and all(n == 1 or (a, c) == (b, d) for n, a, b, c, d in axes)
        if not is_box or part.get("scale", 1) != 1:
            raise self._refusal(f"has slices of {name!r} that are scaled or interleaved, which are not read")
        return tuple(map(int, np.unravel_index(start, shape))), extent, begin

    def _maps(self, table: Any, kind: str) -> dict[str, Any]:
        if not table or table["version"] != 1:
            raise self._refusal(f"has no map, of a version that is read, of how {kind} parallelism cut it")
        return dict(table["params"])

    def _refusal(self, cause: str) -> Refusal:
        return Refusal(f"{self._path}: {cause}", "invalid_document")


def flat(piece: Holding) -> Holding:
    if piece.flat_range:
        return piece
    if not piece.payload.is_contiguous or piece.payload.shape != tuple(piece.shape):
        cause = f"{piece.name!r} is not stored as one block of {list(piece.shape)}"
        raise Refusal(f"{piece.payload.file.path}: {cause}", "shape_mismatch")
    size = math.prod(piece.shape)
    return piece._replace(payload=replace(piece.payload, shape=(size,), strides=(1,)), flat_range=(0, size))


def aligned(pieces: Iterable[Holding]) -> Iterator[Holding]:
    """ZeRO cuts each TP rank's copy at other places. Cut at all of them, the copies can be compared."""
    copies: Sequence[Holding]
    for copies in grouped(pieces, lambda piece: (piece.name, piece.offset, piece.extent)):
        ends = sorted({end for piece in copies for end in piece.flat_range or ()})
        for piece in copies:
            first, last = piece.flat_range or (0, 0)
            spans = [*pairwise(ends[bisect_left(ends, first) : bisect_right(ends, last)])]
            if len(spans) < 2:
                yield piece
            else:
                yield from (piece._replace(flat_range=s, start=piece.start + s[0] - first) for s in spans)
