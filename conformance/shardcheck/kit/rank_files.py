"""Writing a source as one `torch.save` file for each rank."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.layouts import MeshLayout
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
    for rank, path in paths.items():
        state = source.state_dict(rank, padding)
        state = _as_dtensors(state, source, layout, rank) if layout else state
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(wrap(rank, state) if wrap else state, path)
    source.spoil(paths)


def _as_dtensors(state: dict[str, Any], source: Source, layout: MeshLayout, rank: int) -> dict[str, Any]:
    """As under FSDP2, a tensor that is not cut stays plain."""
    # Importing these takes a second, which plain files should not cost.
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Replicate, Shard
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

    _check_expressible(layout)
    sizes, tensors = dict(layout.mesh), source.tensors
    ranks = torch.arange(layout.world_size).reshape(*sizes.values() or [1])
    # The public constructors need a process group, and this process may have none or another.
    # A mesh with no backend still asks for its rank, and torch 2.9 has no argument to give it.
    with mock.patch("torch.distributed.device_mesh.get_rank", return_value=rank):
        mesh = DeviceMesh("cpu", ranks, mesh_dim_names=tuple(sizes) or None, _init_backend=False)

    def distributed(name: str, local: torch.Tensor) -> torch.Tensor:
        dims = dict(layout.placements[name].cuts)
        placements = tuple(Shard(dims[axis]) if axis in dims else Replicate() for axis in sizes)
        whole = torch.empty(tensors[name].shape, device="meta")
        spec = DTensorSpec(mesh, placements, TensorMeta(whole.shape, whole.stride(), local.dtype))
        return DTensor(local, spec, requires_grad=False)

    return {
        name: distributed(name, local) if layout.placements[name].cuts else local
        for name, local in state.items()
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
