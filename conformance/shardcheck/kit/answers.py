"""From what a converter produced to one tensor for each target.

Whatever is missing, extra, misshapen or of another dtype stays so in the answer, for the judge to find.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from shardcheck.contract.errors import Unsupported
from shardcheck.kit import flaws
from shardcheck.kit.padding import padded
from shardcheck.layouts.fragments import Target
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.meshes import Held, MeshLayout, joining_dim
from shardcheck.layouts.positions import cut
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.dtypes import Array


def from_whole(
    targets: Sequence[Target], tensors: Mapping[str, object], unwanted: Collection[str]
) -> dict[str, Array]:
    """`unwanted` names the tensors that rightly exist even if no target asks for them."""
    if any(flaws.leaves_tensor(target) or flaws.leaves_box(target) for target in targets):
        raise Unsupported(flaws.BAD_TARGET.reason)
    arrays = {name: _array(name, tensor) for name, tensor in tensors.items()}
    answer: dict[str, Array] = {}
    for target in targets:
        if (whole := arrays.get(target.logical_tensor_id)) is None:
            continue
        if whole.shape == target.global_shape:
            answer[target.payload_key] = padded(target, cut(whole, target.box, target.flat_range))
        else:
            answer |= _misshapen(target, whole)
    for name in arrays.keys() - {target.logical_tensor_id for target in targets} - {*unwanted}:
        answer[_extra(name, targets)] = arrays[name]
    return answer


def from_ranks(
    targets: Sequence[Target],
    states: Mapping[int, Mapping[str, object]],
    layout: MeshLayout | None,
    held: Mapping[str, Held],
    padding: bool,
) -> dict[str, Array]:
    left = {(rank, name): tensor for rank, state in states.items() for name, tensor in state.items()}
    answer: dict[str, Array] = {}
    in_order = sorted(targets, key=lambda target: target.box)
    for pieces in grouped(in_order, lambda target: (target.rank, target.logical_tensor_id)):
        dim = joining_dim(pieces, layout, held) if len(pieces) > 1 else None
        if dim is None and len(pieces) > 1:
            raise Unsupported("a rank wants several pieces of a tensor, and a state dict has room for one")
        name = held.get(pieces[0].logical_tensor_id, Held()).name or pieces[0].logical_tensor_id
        if (tensor := left.pop((pieces[0].rank, name), None)) is not None:
            answer |= _split(pieces, _array(name, tensor), dim, padding)
    return answer | {
        _extra(f"rank{rank}/{name}", targets): _array(name, t) for (rank, name), t in left.items()
    }


def _array(name: str, tensor: object) -> Array:
    try:
        return to_numpy(tensor)
    except TypeError as error:
        raise TypeError(f"answer() got an unusable {name!r}: {error}") from error


def _split(pieces: Sequence[Target], array: Array, dim: int | None, padding: bool) -> dict[str, Array]:
    shapes = [target.padded_shape if padding else target.content.extent for target in pieces]
    parts = [array]
    if dim is not None and dim < array.ndim:
        parts = np.split(array, list(itertools.accumulate(shape[dim] for shape in shapes[:-1])), dim)
    if [part.shape for part in parts] != shapes:
        return _misshapen(pieces[0], array)
    return {
        t.payload_key: part if padding else padded(t, part) for t, part in zip(pieces, parts, strict=True)
    }


def _misshapen(target: Target, array: Array) -> dict[str, Array]:
    """Under the target's name, unless it has the target's shape by chance and could pass for it."""
    by_chance = array.shape == target.padded_shape
    return {f"{target.payload_key} (misshapen)" if by_chance else target.payload_key: array}


def _extra(name: str, targets: Sequence[Target]) -> str:
    return f"{name} (extra)" if any(target.payload_key == name for target in targets) else name
