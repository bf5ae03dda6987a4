"""verl's FSDP checkpoint: each rank's `state_dict()` of DTensors, `fsdp_config.json` and `huggingface/`."""

import json
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import BadOutput, InputError
from shardcheck.contract.text import load_json
from shardcheck.fixtures import adapter, pickled
from shardcheck.fixtures.saving import Found, Saved, torch_saved
from shardcheck.forms.conversion import Side, by_rank
from shardcheck.layouts.meshes import MeshLayout
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.systems.dcp.layout import is_sharded
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.dtypes import Array

_FSDP_CONFIG = "fsdp_config.json"
_SIDE_FOLDER = "huggingface"


def write(saved: Saved) -> dict[str, bytes]:
    from shardcheck.kit.dtensors import as_dtensor, mesh_of

    layout, shapes = _layout(saved.side), _sharded_shapes(saved.side)
    files = {f"{_SIDE_FOLDER}/{name}": data for name, data in saved.side_files.items()}
    files[_FSDP_CONFIG] = json.dumps({"FSDP_version": 2, "world_size": layout.world_size}, indent=4).encode()
    if lora := saved.side.model.adapter:
        # verl itself keeps only these of the adapter's config.
        kept = {key: lora.config[key] for key in ("r", "lora_alpha", "task_type")}
        files |= {"lora_train_meta.json": json.dumps(kept).encode(), **adapter.config_file(saved.side.model)}
    for rank, held in enumerate(saved.ranks):
        if rank not in saved.lost_ranks:
            mesh, state = mesh_of(layout, rank), {name: to_torch(array) for name, array in held.items()}
            state |= {
                name: as_dtensor(state[name], shape, mesh, {"fsdp": 0}) for name, shape in shapes.items()
            }
            files[_file(layout, rank)] = torch_saved(state)
    return files


def read(path: Path, side: Side) -> Found:
    try:
        settings, config = load_json(path / _FSDP_CONFIG), load_json(path / _SIDE_FOLDER / CONFIG_FILE)
    except InputError as error:
        raise BadOutput(str(error)) from error
    layout = _layout(side)
    with pickled.expecting(path, "verl's checkpoint"):
        if settings["world_size"] != layout.world_size:
            raise BadOutput(f"{path / _FSDP_CONFIG}: world_size is not {layout.world_size}")
        ranks = [_local_tensors(path / _file(layout, rank), side) for rank in range(layout.world_size)]
    return Found(by_rank(ranks), range(len(ranks)), config)


def _local_tensors(file: Path, side: Side) -> dict[str, Array]:
    """A model loads a rank's file only if each parameter is placed as its own is."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    mesh = dict(_layout(side).mesh)
    placements = tuple(Shard(0) if axis == "fsdp" else Replicate() for axis in mesh)
    state: dict[str, Any] = pickled.load(file)
    for name, shape in _sharded_shapes(side).items():
        if (tensor := state.get(name)) is None:
            continue
        if not isinstance(tensor, DTensor):
            raise BadOutput(f"{file}: {name} is no DTensor")
        found = (tuple(tensor.shape), tensor.placements, tuple(tensor.device_mesh.shape))
        if found != (wanted := (shape, placements, (*mesh.values(),))):
            raise BadOutput(f"{file}: {name} has the shape, placements and mesh {found}, not {wanted}")
        state[name] = tensor.to_local()
    if odd := next((name for name, tensor in state.items() if isinstance(tensor, DTensor)), None):
        raise BadOutput(f"{file}: {odd} is a DTensor, and no parameter of the model")
    return {name: to_numpy(tensor) for name, tensor in state.items()}


def _sharded_shapes(side: Side) -> dict[str, tuple[int, ...]]:
    whole = side.holding.whole or {}
    return {name: view.shape for name, view in whole.items() if is_sharded(side.model, view)}


def _layout(side: Side) -> MeshLayout:
    world, replicas = side.form.settings["world"], side.form.settings["replicas"]
    mesh = (("ddp", replicas), ("fsdp", world // replicas)) if replicas > 1 else (("fsdp", world),)
    return MeshLayout(world, mesh, {}, ())


def _file(layout: MeshLayout, rank: int) -> str:
    return f"model_world_size_{layout.world_size}_rank_{rank}.pt"
