"""DTensors for any rank, made in one process. All the kit's use of private torch is here.

The public constructors need a process group, and this process may have none or another.
tests/kit/test_writers.py checks the result, on each torch version in tox.
"""

import inspect
import math
from collections.abc import Mapping
from functools import lru_cache

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from shardcheck.layouts.meshes import MeshLayout
from shardcheck.tensors.boxes import Shape

_TAKES_RANK = "_rank" in inspect.signature(DeviceMesh).parameters


def mesh_of(layout: MeshLayout, rank: int) -> DeviceMesh:
    """As that rank sees it."""
    return _mesh(layout.mesh, tuple(layout.coordinates(rank).values()), rank)


@lru_cache(maxsize=256)
def _mesh(axes: tuple[tuple[str, int], ...], place: Shape, rank: int) -> DeviceMesh:
    sizes = dict(axes)
    ranks, names = (
        torch.arange(math.prod(sizes.values())).reshape(*sizes.values() or [1]),
        tuple(sizes) or None,
    )
    if _TAKES_RANK:
        return DeviceMesh("cpu", ranks, mesh_dim_names=names, _init_backend=False, _rank=rank)
    # In torch 2.9, only a mesh for XLA does not ask the process group for its rank.
    mesh = DeviceMesh("xla", ranks, mesh_dim_names=names)
    state = vars(mesh)
    state["device_type" if "device_type" in state else "_device_type"] = "cpu"
    state["_coordinate_on_dim"] = list(place) or [0]
    return mesh


def as_dtensor(local: torch.Tensor, shape: Shape, mesh: DeviceMesh, dims: Mapping[str, int]) -> DTensor:
    """`dims` says which dimension each mesh axis cuts."""
    cuts = tuple(map(dims.get, mesh.mesh_dim_names or ()))
    spec = _spec(id(mesh), mesh, cuts, tuple(shape), local.dtype)
    # `__init__` adds nothing to the tensor, and imports all of torch's compiler.
    return DTensor.__new__(DTensor, local, spec, requires_grad=False)


@lru_cache(maxsize=4096)
def _spec(
    _: int, mesh: DeviceMesh, cuts: tuple[int | None, ...], shape: Shape, dtype: torch.dtype
) -> DTensorSpec:
    """Like tensors share one, which is then pickled once. Meshes of two ranks are equal, hence the id."""
    placements = tuple(Replicate() if dim is None else Shard(dim) for dim in cuts)
    strides = tuple(math.prod(size or 1 for size in shape[dim + 1 :]) for dim in range(len(shape)))
    return DTensorSpec(mesh, placements, TensorMeta(torch.Size(shape), strides, dtype))
