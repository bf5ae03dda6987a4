"""This rule finds pieces that were placed as if one of their offsets were 0."""

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.numbers import bits
from shardcheck.judge.diagnosis.scene import Piece, locate
from shardcheck.tensors.dtypes import Array


def lost_offset(piece: Piece) -> Finding | None:
    """Judged on all targets of the tensor, since one may show only what was left unwritten."""
    scene, target, fragments = piece.scene, piece.target, piece.fragments
    if not target or not fragments or not scene.only_moves or any(f.flat_range for f in fragments):
        return None
    source = scene.sources[target.logical_tensor_id]
    siblings = [
        Piece(scene, key)
        for key, sibling in scene.targets.items()
        if sibling.logical_tensor_id == target.logical_tensor_id and key in scene.answer
    ]
    if source.itemsize < 2 or not all(s.is_comparable and s.actual.dtype == source.dtype for s in siblings):
        return None
    homes = np.concatenate([each.places[each.wrong] for each in siblings])
    values = np.concatenate([each.actual[each.wrong] for each in siblings])
    origins = locate(values, source)
    found = origins >= 0
    if (homes < 0).any() or found.sum() < 2 or len(np.unique(bits(values[~found]))) > 1:
        return None
    # For each wrong element and dimension: where it is, where it came from, and where those pieces start.
    home, origin = (np.stack(np.unravel_index(p, source.shape), 1) for p in (homes, origins[found]))
    wanted = np.concatenate(
        [np.tile(scene.targets[each.name].element_offset, (each.wrong.sum(), 1)) for each in siblings]
    )
    stored = np.array([fragment.element_offset for fragment in fragments])[piece.holders[origins[found]]]
    moved = origin - home[found]
    if len(dims := np.flatnonzero(moved.any(0))) != 1:
        return None
    dim = int(dims[0])
    moved, stored, wanted, home = (each[:, dim] for each in (moved, stored, wanted, home))
    longest = max(fragment.element_extent[dim] for fragment in fragments)
    lost = _what_was_lost(moved, stored, wanted, home, found, longest)
    return (
        Finding("shifted", f"is placed as if {lost} along dimension {dim} was taken to be 0")
        if lost
        else None
    )


def _what_was_lost(
    moved: Array, stored: Array, wanted: Array, home: Array, found: Array, longest: int
) -> str:
    if (moved == stored).all() and (home[~found] >= longest).all():
        return "each fragment's offset"
    if not found.all():
        return ""
    if (moved == -wanted).all():
        return "each target's offset"
    return "the offset within a fragment" if (moved == stored - wanted).all() else ""
