"""Writing a source as one `torch.save` file for each rank."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from shardcheck.contract.errors import Unsupported
from shardcheck.contract.meshes import MeshLayout
from shardcheck.kit.source import Source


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
    layout = source.layout if dtensors else None
    if layout:
        _check_expressible(layout)
    for rank, path in paths.items():
        state = source.state_dict(rank, padding)
        state = _as_dtensors(state, source, layout, rank) if layout else state
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(wrap(rank, state) if wrap else state, path)
    source.spoil(paths)


def _as_dtensors(state: dict[str, Any], source: Source, layout: MeshLayout, rank: int) -> dict[str, Any]:
    """As under FSDP2, a tensor that is not cut stays plain."""
    # Importing it takes a second, which plain files should not cost.
    from shardcheck.kit.dtensors import as_dtensor, mesh_of

    mesh = mesh_of(layout, rank)
    return {
        name: as_dtensor(local, source.tensors[name].shape, mesh, dict(cuts)) if cuts else local
        for name, local in state.items()
        for cuts in [layout.placements[name].cuts]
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
