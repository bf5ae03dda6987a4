"""Writing a source as one `torch.save` file for each rank."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.flaws import place_of
from shardcheck.kit.source import Source
from shardcheck.layouts.meshes import MeshLayout


def write_ranks(
    source: Source,
    paths: dict[int, Path],
    dtensors: bool,
    padding: bool,
    wrap: Callable[[int, dict[str, Any]], object] | None,
) -> None:
    if dtensors and padding:
        raise ValueError("a DTensor has no padding: give dtensors or padding, not both")
    if len(set(paths.values())) < len(paths):
        raise ValueError("every rank would have the same file name: put {rank} in it")
    _check_needed(source)
    layout = source.layout if dtensors else None
    if layout:
        _check_expressible(layout)
    for rank, path in paths.items():
        state = source.state_dict(rank, padding)
        state = _as_dtensors(state, source, layout, rank) if layout else state
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(wrap(rank, state) if wrap else state, path)
    source.spoil(paths)


def _check_needed(source: Source) -> None:
    """Every replica is written, so a merger may rightly never open a file whose pieces others have too."""
    lost = {damage.rank for damage in source.damage if damage.kind != "flipped"}
    lost |= {damage.other for damage in source.damage if damage.kind == "swapped"}
    kept = {place_of(fragment) for fragment in source.fragments if fragment.rank not in lost}
    if lost and all(place_of(fragment) in kept for fragment in source.fragments if fragment.content.size):
        raise Unsupported("other ranks hold all that the damaged file does, so a merger can do without it")


def _as_dtensors(state: dict[str, Any], source: Source, layout: MeshLayout, rank: int) -> dict[str, Any]:
    """As under FSDP2, a tensor that is not cut stays plain."""
    # Importing it takes a second, which plain files should not cost.
    from shardcheck.kit.dtensors import as_dtensor, mesh_of

    mesh = mesh_of(layout, rank)
    return state | {
        local: as_dtensor(state[local], source.tensors[name].shape, mesh, dict(placement.cuts))
        for name, placement in layout.placements.items()
        if placement.cuts and (local := source.local_name(name)) in state
    }


def _check_expressible(layout: MeshLayout) -> None:
    if layout.flat_buffers:
        raise Unsupported("a DTensor has no flat ranges")
    axes = list(dict(layout.mesh))
    for placement in layout.placements.values():
        if placement.on or placement.sections or placement.pad_to > 1:
            raise Unsupported("a DTensor cannot hold stages, sections or a padded dimension")
        for cuts in ([a for a, d in placement.cuts if d == dim] for _, dim in placement.cuts):
            if cuts != sorted(cuts, key=axes.index):
                raise Unsupported("Shard placements cut a dimension only in the order of the mesh")
