"""Orbax: a save of sharded JAX arrays, then a restore with other shardings. Each rank is a CPU device."""

from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardcheck.contract.errors import Unsupported, refusing
from shardcheck.impls.meshes import MeshTensor, mesh_tensors
from shardcheck.kit.padding import padded
from shardcheck.kit.request import Request
from shardcheck.kit.source import Source
from shardcheck.layouts.fragments import Fragment, Target
from shardcheck.tensors.dtypes import NUMPY

_DEVICES = 32
_NO_SHARDING = "no JAX sharding gives these boxes: it has even grids only"


class Orbax:
    version = version("orbax-checkpoint")

    def __init__(self) -> None:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", _DEVICES)
        # Otherwise JAX narrows 64-bit types before Orbax sees them.
        jax.config.update("jax_enable_x64", True)

    def reshard(self, request: Request) -> dict[str, Any]:
        if request.statements:
            raise Unsupported("Orbax has no statements")
        if not request.targets:
            raise Unsupported("Orbax takes an empty tree for a leaf, so it cannot be asked for nothing")
        # One process writes one store, in which no file belongs to a rank, so damaged files are declined.
        source = request.read_source(sees={"replicas", "targets"})
        stored = mesh_tensors(request, "source_layout", source.fragments)
        wanted = mesh_tensors(request, "target_layout", request.targets)
        saved = {tensor.name: _array(tensor, source) for tensor in stored}
        abstract = {
            tensor.name: jax.ShapeDtypeStruct(tensor.shape, NUMPY[tensor.dtype], sharding=_sharding(tensor))
            for tensor in wanted
        }
        restore = ocp.args.PyTreeRestore(
            abstract,
            ocp.checkpoint_utils.construct_restore_args(abstract),
            partial_restore=bool(saved.keys() - abstract.keys()),
        )
        folder = (request.output / "checkpoint").absolute()
        with refusing(ValueError), ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(folder, saved)
            loaded = checkpointer.restore(folder, restore)
        return {
            target.payload_key: padded(target, _local(loaded[target.logical_tensor_id], target))
            for target in request.targets
        }


def _sharding(tensor: MeshTensor[Any]) -> Any:
    """JAX says what the sharding means, so that Orbax is never blamed for a layout it was not told."""
    if tensor.ranks.max() >= _DEVICES:
        raise Unsupported(f"needs more than {_DEVICES} devices")
    cuts, devices = tensor.placement.cuts, np.array(jax.devices())
    spec = (tuple(axis for axis, cut in cuts if cut == dim) or None for dim in range(len(tensor.shape)))
    sharding = NamedSharding(Mesh(devices[tensor.ranks], tensor.axes), PartitionSpec(*spec))
    try:
        held = sharding.devices_indices_map(tensor.shape)
    except ValueError as error:
        raise Unsupported(_NO_SHARDING) from error
    for part in tensor.parts:
        edges = [
            span.indices(size)[:2] for span, size in zip(held[devices[part.rank]], tensor.shape, strict=True)
        ]
        if edges != list(zip(part.box.offset, part.box.stop, strict=True)):
            raise Unsupported(_NO_SHARDING)
    return sharding


def _array(tensor: MeshTensor[Fragment], source: Source) -> Any:
    """Each device gets its own rank's bytes, so replicas that differ still do."""
    sharding = _sharding(tensor)
    local = {part.rank: source.array(part) for part in tensor.parts}
    pieces = [jax.device_put(array, jax.devices()[rank]) for rank, array in local.items()]
    return jax.make_array_from_single_device_arrays(tensor.shape, sharding, pieces)


def _local(array: Any, target: Target) -> Any:
    device = jax.devices()[target.rank]
    return next(np.asarray(shard.data) for shard in array.addressable_shards if shard.device == device)
