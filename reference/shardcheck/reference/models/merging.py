"""From a model and its adapter to the merged model."""

from dataclasses import replace

import torch

from shardcheck.models.model import Model
from shardcheck.reference.adapters.peft_config import config_of
from shardcheck.reference.adapters.weight_updates import updates
from shardcheck.reference.models.assembly import Assembly
from shardcheck.tensors.views import names_in


def settle(model: Model, kind: str, assembly: Assembly) -> dict[str, torch.Tensor]:
    assert model.adapter
    shapes = {name: view.shape for name, view in model.in_memory.items()}
    held: dict[str, torch.Tensor] = {}
    for adapter in model.adapter.mix:
        paths = {name: name.rpartition("/") for name in model.adapter.names}
        stored = {key: assembly.whole(n) for n, (folder, _, key) in paths.items() if folder == adapter.folder}
        found = updates(config_of(adapter.config, with_parameters=True), stored, shapes)
        for name, delta in found.deltas.items():
            modules = [replace(one, scale=one.scale * adapter.weight) for one in delta.modules]
            weight = held[name] if name in held else assembly.make(model.in_memory[name])
            held[name] = replace(delta, modules=modules).merged(weight)
        held |= found.saved
    # Once a head has come apart from its embedding, it is stored under its own name.
    heads = {head: held.pop(head, assembly.whole(owner)) for head, owner in model.ties.items()}
    merged = Assembly()
    for name, tensor in held.items():
        merged.add(name, model.in_memory[name], tensor)
    return heads | {part: merged.whole(part) for name in held for part in names_in(model.in_memory[name])}
