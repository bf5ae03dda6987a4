"""Causes for a tensor of the right shape that holds the model's elements in the wrong places."""

import numpy as np

from shardcheck.judge.diagnosis.evidence import Finding, same
from shardcheck.judge.diagnosis.forms import transpositions
from shardcheck.judge.models.naming import listed, pattern, place, short
from shardcheck.judge.models.study import Study
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import names_in


def transposed(study: Study) -> Finding | None:
    for _, other in transpositions(study.expected):
        if other.shape == study.actual.shape and same(other, study.actual):
            return Finding("permuted", "is transposed")
        if other.tobytes() == study.actual.tobytes():
            return Finding("permuted", "was reshaped where it should have been transposed")
    return None


def misplaced(study: Study) -> Finding | None:
    if study.moves is None:
        return None
    provenance = study.setting.provenance
    want, got = study.moves
    pairs = np.unique(provenance.tensor_of(want) * len(provenance.names) + provenance.tensor_of(got))
    names = [
        (provenance.names[a], provenance.names[b])
        for a, b in zip(*divmod(pairs, len(provenance.names)), strict=True)
    ]
    in_step = np.array_equal(provenance.offset_of(want), provenance.offset_of(got))
    if all(pattern(a) == pattern(b) and a != b for a, b in names) and in_step:
        return _other_number(names)
    if finding := _other_expert_of_stack(study, names) or _other_share(study):
        return finding
    own = {*names_in(study.view)}
    if {b for _, b in names} <= own:
        if len({short(name) for name in own}) > 1 and any(a != b for a, b in names):
            parts = dict.fromkeys(short(name) for pair in names for name in sorted(pair))
            return Finding("reordered", f"has {listed(parts)} in the wrong order")
        return _within(study, want, got)
    if len(kinds := {(short(a), short(b)) for a, b in names}) == 1 and in_step:
        belongs, held = kinds.pop()
        at = "" if belongs == short(study.name) else f" where {belongs}'s belong"
        return Finding("other_tensor", f"holds {held}'s rows{at}")
    if all(_are_fused(study, a, b) for a, b in names):
        return Finding("reordered", "was taken from the wrong rows of its fused tensor")
    return None


def _are_fused(study: Study, a: str, b: str) -> bool:
    fused = ({*names_in(view)} for view in study.setting.source_views.values())
    return place(a) == place(b) and any(a in names and b in names for names in fused)


def _other_number(names: list[tuple[str, str]]) -> Finding:
    belongs, held = map(place, names[0])
    if belongs.layer != held.layer:
        return Finding(
            "layer_order", "holds another layer's values", f"layer {held.layer} in place of {belongs.layer}"
        )
    if belongs.expert != held.expert:
        example = f"expert {held.expert} in place of {belongs.expert}"
        return Finding("expert_order", "holds another expert's values", example)
    return Finding("other_tensor", "holds another module's values", names[0][1])


def _other_expert_of_stack(study: Study, names: list[tuple[str, str]]) -> Finding | None:
    """For a model that stores its experts stacked, as gpt-oss does."""
    provenance = study.setting.provenance
    if study.moves is None or len(names) > 1 or names[0][0] != names[0][1]:
        return None
    stack = provenance.arrays[names[0][0]]
    if ".experts." not in names[0][0] or place(names[0][0]).expert is not None:
        return None
    (belongs, a), (held, b) = (divmod(provenance.offset_of(n), stack[0].size) for n in study.moves)
    if not np.array_equal(a, b):
        return None
    return Finding(
        "expert_order", "holds another expert's values", f"expert {held[0]} in place of {belongs[0]}"
    )


def _other_share(study: Study) -> Finding | None:
    """Whole shards changed places: the target's, or those of the source."""
    setting, known = study.setting, study.got >= 0
    rank, local = place(study.name).rank, study.name.partition("/")[2]
    for other in range(len(setting.conversion.target.holding.ranks)) if rank is not None else ():
        view = setting.target_views.get(f"rank{other}/{local}")
        is_alike = view and view.shape == study.view.shape
        if view and is_alike and np.array_equal(setting.provenance.of_view(view)[known], study.got[known]):
            return Finding("shard_order", "holds another rank's share", f"rank {other}'s on rank {rank}")
    if study.moves is None:
        return None
    own = {*names_in(study.view)}
    views = [view for view in setting.source_views.values() if not own.isdisjoint(names_in(view))]
    # For each element of the model, the first source tensor that holds it, and its place there.
    holder, position = np.full((2, max(numbers.max() for numbers in study.moves) + 1), -1)
    for index, view in reversed([*enumerate(views)]):
        numbers = setting.provenance.of_view(view).ravel()
        inside = (numbers >= 0) & (numbers < holder.size)
        holder[numbers[inside]], position[numbers[inside]] = index, np.flatnonzero(inside)
    want, got = study.moves
    are_shards = len({tuple(names_in(views[i])) for i in np.unique(holder[[want, got]]) if i >= 0}) == 1
    # Shards of unequal length do not land in each other's places, but each still moves in one piece.
    moved = np.unique([holder[got], want - got], axis=1)
    is_in_one_piece = len({*moved[0]}) == moved.shape[1] > 2 and np.isin(got, study.want).all()
    if (
        are_shards
        and (holder[got] >= 0).all()
        and (is_in_one_piece or np.array_equal(position[want], position[got]))
    ):
        return Finding("shard_order", "has the source's shards in the wrong order")
    return None


def _within(study: Study, want: Array, got: Array) -> Finding | None:
    """All the wrong elements are from the tensors that it is made of."""
    if len(np.unique(got - want)) == 1:
        return Finding("shifted", "was read at the wrong offset")
    if not np.isin(got, study.want).all():
        return Finding("wrong_cut", "holds another cut of the right tensor")
    if len(np.unique(got)) < len(got):
        return None
    return Finding("reordered", "has its rows or columns in the wrong order")
