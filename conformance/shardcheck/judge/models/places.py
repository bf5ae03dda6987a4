"""These rules find the model's elements in the wrong places, by where each one came from."""

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.naming import listed, misplacement, pattern, place, short
from shardcheck.compare.numbers import bits
from shardcheck.judge.models.evidence import ModelTensor
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import names_in


def misplaced(tensor: ModelTensor) -> Finding | None:
    if tensor.moves is None:
        return None
    provenance = tensor.scene.provenance
    want, got = tensor.moves
    pairs = np.unique(provenance.tensor_of(want) * len(provenance.names) + provenance.tensor_of(got))
    names = [
        (provenance.names[a], provenance.names[b])
        for a, b in zip(*divmod(pairs, len(provenance.names)), strict=True)
    ]
    in_step = np.array_equal(provenance.offset_of(want), provenance.offset_of(got))
    if all(pattern(a) == pattern(b) and a != b for a, b in names) and in_step:
        cause, other, example = misplacement(*names[0])
        return Finding(cause, f"was partly copied from {other}", example)
    if finding := _other_expert_of_stack(tensor, names):
        return finding
    own = {*names_in(tensor.view)}
    if {b for _, b in names} <= own:
        if len({short(name) for name in own}) > 1 and any(a != b for a, b in names):
            parts = dict.fromkeys(short(name) for pair in names for name in sorted(pair))
            return Finding("reordered", f"has {listed(parts)} in the wrong order")
        return _within(tensor, want, got)
    if len(kinds := {(short(a), short(b)) for a, b in names}) == 1 and in_step:
        belongs, held = kinds.pop()
        at = "" if belongs == short(tensor.name) else f" where {belongs}'s belong"
        return Finding("other_tensor", f"holds {held}'s rows{at}")
    if all(_are_fused(tensor, a, b) for a, b in names):
        return Finding("reordered", "was taken from the wrong rows of its fused tensor")
    return None


def _are_fused(tensor: ModelTensor, a: str, b: str) -> bool:
    fused = ({*names_in(view)} for view in tensor.source_views.values())
    return place(a) == place(b) and any(a in names and b in names for names in fused)


def _other_expert_of_stack(tensor: ModelTensor, names: list[tuple[str, str]]) -> Finding | None:
    """For a model that stores its experts stacked, as gpt-oss does."""
    provenance = tensor.scene.provenance
    if tensor.moves is None or len(names) > 1 or names[0][0] != names[0][1]:
        return None
    stack = provenance.arrays[names[0][0]]
    if ".experts." not in names[0][0] or place(names[0][0]).expert is not None:
        return None
    (belongs, a), (held, b) = (divmod(provenance.offset_of(n), stack[0].size) for n in tensor.moves)
    if not np.array_equal(a, b):
        return None
    return Finding(
        "expert_order", "holds another expert's values", f"expert {held[0]} in place of {belongs[0]}"
    )


def own_shards_moved(tensor: ModelTensor) -> Finding | None:
    """One that holds nothing of its own may well be another rank's, which the engine will say."""
    moves = tensor.moves if len(tensor.source_views) > 1 else None
    return other_share(tensor) if moves and np.isin(moves[1], tensor.want).any() else None


def other_share(tensor: ModelTensor) -> Finding | None:
    """Whole shards of the source changed places."""
    scene, views = tensor.scene, [*tensor.source_views.values()]
    if len(views) < 2 or tensor.moves is None:
        return None
    # For each element of the model, the first source tensor that holds it, and its place there.
    holder, position = np.full((2, max(numbers.max() for numbers in tensor.moves) + 1), -1)
    for index, view in reversed([*enumerate(views)]):
        numbers = scene.provenance.of_view(view).ravel()
        inside = (numbers >= 0) & (numbers < holder.size)
        holder[numbers[inside]], position[numbers[inside]] = index, np.flatnonzero(inside)
    want, got = tensor.moves
    are_shards = len({tuple(names_in(views[i])) for i in np.unique(holder[[want, got]]) if i >= 0}) == 1
    # Shards of unequal length do not land in each other's places, but each still moves in one piece.
    moved = np.unique([holder[got], want - got], axis=1)
    is_in_one_piece = len({*moved[0]}) == moved.shape[1] > 2 and np.isin(got, tensor.want).all()
    if (
        are_shards
        and (holder[got] >= 0).all()
        and (is_in_one_piece or np.array_equal(position[want], position[got]))
    ):
        return Finding("shard_order", "has the source's shards in the wrong order")
    return None


def _within(tensor: ModelTensor, want: Array, got: Array) -> Finding | None:
    """All the wrong elements are from the tensors that it is made of."""
    if len(np.unique(got - want)) == 1:
        return Finding("shifted", "was read at the wrong offset")
    if not np.isin(got, tensor.want).all():
        return Finding("wrong_cut", "holds another cut of the right tensor")
    if len(np.unique(got)) < len(got):
        return None
    return Finding("reordered", "has its rows or columns in the wrong order")


def other_cut(tensor: ModelTensor) -> Finding | None:
    scene, known = tensor.scene, tensor.got >= 0
    is_cut = len(tensor.source_views) > 1 or place(tensor.name).rank is not None
    if tensor.a.shape == tensor.b.shape or not is_cut or not known.any():
        return None
    held = {scene.provenance.names[n] for n in np.unique(scene.provenance.tensor_of(tensor.got[known]))}
    if (known | (bits(tensor.actual) == 0)).mean() < 0.75 or not held <= {*names_in(tensor.view)}:
        return None
    sizes = [f"{b} where {a} belong" for a, b in zip(tensor.a.shape, tensor.b.shape, strict=False) if a != b]
    detail = "is cut among the wrong number of ranks, or on the wrong axis"
    return Finding("wrong_cut", detail, listed(sizes or [""]))
