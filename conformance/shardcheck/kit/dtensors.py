"""DTensors for any rank, made in one process. All the kit's use of private torch is here.

The public constructors need a process group, and this process may have none or another.
tests/kit/test_writers.py checks the result, on each torch version in tox.
"""

import inspect
import math
from collections.abc import Mapping

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from shardcheck.contract.boxes import Shape
from shardcheck.contract.meshes import MeshLayout

_TAKES_RANK = "_rank" in inspect.signature(DeviceMesh).parameters


def mesh_of(layout: MeshLayout, rank: int) -> DeviceMesh:
    """As that rank sees it."""
    sizes = dict(layout.mesh)
    ranks, names = torch.arange(layout.world_size).reshape(*sizes.values() or [1]), tuple(sizes) or None
    if _TAKES_RANK:
        return DeviceMesh("cpu", ranks, mesh_dim_names=names, _init_backend=False, _rank=rank)
    # In torch 2.9, only a mesh for XLA does not ask the process group for its rank.
    mesh = DeviceMesh("xla", ranks, mesh_dim_names=names)
    state = vars(mesh)
    state["device_type" if "device_type" in state else "_device_type"] = "cpu"
    state["_coordinate_on_dim"] = list(layout.coordinates(rank).values()) or [0]
    return mesh


def as_dtensor(local: torch.Tensor, shape: Shape, mesh: DeviceMesh, dims: Mapping[str, int]) -> DTensor:
    """`dims` says which dimension each mesh axis cuts."""
    placements = tuple(
        Shard(dims[axis]) if axis in dims else Replicate() for axis in mesh.mesh_dim_names or ()
    )
    strides = tuple(math.prod(size or 1 for size in shape[dim + 1 :]) for dim in range(len(shape)))
    spec = DTensorSpec(mesh, placements, TensorMeta(torch.Size(shape), strides, local.dtype))
    return DTensor(local, spec, requires_grad=False)
