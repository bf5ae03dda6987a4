"""The TP degrees of fused tensors in real checkpoints, where a count of chunks proves nothing.

Megatron stores gate and then up in twice as many chunks as it has ranks, and FSDP cuts without packing.
"""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence

from shardcheck.contract.errors import InputError
from shardcheck.layouts.fragments import Fragment
from shardcheck.layouts.layout import Layout
from shardcheck.reference.transforms.composing import Cuts
from shardcheck.reference.validation import StoredTensor
from shardcheck.statements.operands import Clash
from shardcheck.statements.tables import cuts_in_layout
from shardcheck.tensors.boxes import TensorInfo

# The names of a mesh axis that say that it is for tensor parallelism.
TP_AXES = ("tp", "etp", "mp", "tensor", "model")


def stored_degrees(tensors: Mapping[str, StoredTensor]) -> Cuts:
    def degree(key: str, axis: int, rank: int) -> int | None:
        if key not in tensors or len(tensors[key].info.shape) != rank:
            return None
        fragments = [fragment for group in tensors[key].groups for fragment in group if fragment.box.size]
        chunks = len({fragment.element_offset[axis] for fragment in fragments})
        if chunks < 2:
            return 1
        if recorded := next(filter(None, (_recorded(fragments, axis, name) for name in TP_AXES)), None):
            return recorded
        cause = f"{key!r} is stored in {chunks} chunks along axis {axis}"
        raise Clash(f"{cause}, and the checkpoint does not record its TP degree", "invalid_statement")

    return degree


def _recorded(fragments: Sequence[Fragment], axis: int, mesh_axis: str) -> int | None:
    """The degree, if that axis of the mesh alone decides which spans a rank holds."""
    by_rank: dict[tuple[int | None, int], set[tuple[int, int]]] = defaultdict(set)
    for fragment in fragments:
        place = dict(fragment.topology_coordinates).get(mesh_axis)
        by_rank[place, fragment.rank].add((fragment.element_offset[axis], fragment.element_extent[axis]))
    shares = {place: held for (place, _), held in by_rank.items()}
    spans = [span for held in shares.values() for span in held]
    if None in shares or len(set(spans)) < len(spans):
        return None
    if any(held != shares[place] for (place, _), held in by_rank.items()):
        return None
    # A rank holds a span of each section, and the sections lie whole.
    if len(spans) > len(shares):
        return 1
    return len(spans) if len({length for _, length in spans}) == 1 else None


class LayoutDegrees:
    """How a layout that is about to be written wants its fused tensors packed."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._packed: dict[tuple[str, int], int] = {}

    def __call__(self, key: str, axis: int, rank: int) -> int:
        layout, rules = self._layout, self._layout.shard_rules(key)
        leading = [rule for rule in rules if rule.dims and next(iter(rule.dims.values())) % rank == axis]
        degree = cuts_in_layout(layout, key, axis, rank)
        if boxes := [box for box in layout.box if box.tensor == key]:
            if degree > 1 and len({box.rank for box in boxes}) < len(boxes):
                raise Clash(
                    f"a rank has several boxes of {key!r}, so its TP degree is unclear", "invalid_statement"
                )
        elif any(rule.sections for rule in leading):
            return 1
        elif degree > 1 and any(rule.heads or rule.lengths for rule in leading):
            raise Clash(
                f"{key!r} is cut by heads or lengths, so its TP degree is unclear", "invalid_statement"
            )
        elif degree > 1:
            name, *others = (
                name
                for rule in rules
                for name, dim in rule.dims.items()
                if dim % rank == axis and layout.sizes[name] > 1
            )
            if others:
                cause = f"{name!r} and {others[0]!r} both cut axis {axis} of {key!r}"
                raise Clash(f"{cause}, so its TP degree is unclear", "invalid_statement")
            if name not in TP_AXES:
                cause = f"{name!r} is taken for tensor parallelism, and fused tensors are packed by its size"
                warnings.warn(f"{layout.origin}: {cause}; dst_tp=1 keeps their parts whole", stacklevel=1)
        self._packed[key, axis] = degree
        return degree

    def check_even(self, tensors: Mapping[str, TensorInfo]) -> None:
        """Once the shapes are known: each rank must get just what was packed for it."""
        for (key, axis), degree in self._packed.items():
            if degree == 1 or key not in tensors:
                continue
            extent = tensors[key].shape[axis]
            starts = [box.offset[axis] for box in self._layout.box if box.tensor == key and box.offset]
            padded = not starts and any(extent % rule.pad_to for rule in self._layout.shard_rules(key))
            if padded or any(start * degree % extent for start in starts if extent):
                cause = f"axis {axis} of {key!r} is not cut into {degree} equal parts"
                raise InputError(f"{self._layout.origin}: {cause}; state its TP degree in the fused macro")
