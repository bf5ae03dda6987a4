"""Putting a case's values into a real trainer's module, and comparing what that saves with our files."""

import io

import torch
from torch.distributed.checkpoint import FileSystemReader
from torch.distributed.tensor import DTensor

from shardcheck.fixtures.pickled import StandIn
from shardcheck.forms.conversion import conversion_of
from shardcheck.impls.training import blank_module
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.digests import describe
from shardcheck.tensors.evaluation import Evaluator
from tests.model_helpers import staged_model


def staged_source(folder, model, form):
    """The source's side, its files, and a function from a view to its values."""
    case, inputs = staged_model(folder, model, form)
    evaluate = Evaluator(case.origins["stored"])
    return conversion_of(case.request).source, inputs / "checkpoint", lambda view: to_torch(evaluate(view))


def filled_module(model, values):
    module = blank_module(model)
    module.load_state_dict({name: values(view) for name, view in model.in_memory.items()})
    return module


def contents(value):
    """Comparable. A stand-in equals an instance that has its attributes."""
    if isinstance(value, DTensor):
        mesh = value.device_mesh
        place = mesh.mesh.tolist(), mesh.mesh_dim_names, list(mesh.get_coordinate())
        return value.shape, value.stride(), value.placements, place, contents(value.to_local())
    if isinstance(value, torch.Tensor):
        return describe(to_numpy(value))
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, StandIn) or type(value).__name__ in ("LossScaler", "fragment_address"):
        return vars(value)
    return [contents(item) for item in value] if isinstance(value, list) else value


def dcp_contents(folder):
    """Each key's place in the state dict, and its records by their offsets."""
    metadata = FileSystemReader(folder).read_metadata()
    described = {}
    for key, entry in metadata.state_dict_metadata.items():
        chunks = {(tuple(c.offsets), tuple(c.sizes)) for c in getattr(entry, "chunks", ())}
        described[key] = [(metadata.planner_data or {}).get(key), getattr(entry, "size", None), chunks, {}]
    for index, place in metadata.storage_data.items():
        with (folder / place.relative_path).open("rb") as file:
            file.seek(place.offset)
            record = torch.load(io.BytesIO(file.read(place.length)), weights_only=False)
        described[index.fqn][3][index.offset] = contents(record)
    return described
