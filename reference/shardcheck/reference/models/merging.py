"""From a model and its adapter to the merged model."""

import torch

from shardcheck.models.adapter import PREFIX
from shardcheck.models.model import Model
from shardcheck.reference.adapters.peft_config import config_of
from shardcheck.reference.adapters.weight_updates import updates
from shardcheck.reference.models.assembly import Assembly
from shardcheck.tensors.views import names_in


def settle(model: Model, kind: str, assembly: Assembly) -> dict[str, torch.Tensor]:
    assert model.adapter
    stored = {name.removeprefix(PREFIX): assembly.whole(name) for name in model.adapter.names}
    shapes = {name: view.shape for name, view in model.in_memory.items()}
    found = updates(config_of(model.adapter.config, with_parameters=True), stored, shapes)
    held = {name: delta.merged(assembly.make(model.in_memory[name])) for name, delta in found.deltas.items()}
    held |= found.saved
    merged = Assembly()
    for name, tensor in held.items():
        merged.add(name, model.in_memory[name], tensor)
    return {part: merged.whole(part) for name in held for part in names_in(model.in_memory[name])}
