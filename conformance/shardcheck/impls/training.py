"""What a trainer has before it loads a checkpoint: a module with the model's tensors, and an optimizer."""

import torch

from shardcheck.forms.optimizer import hyperparameters, is_trained, parameter_groups
from shardcheck.models.model import Model
from shardcheck.tensors.views import first_name


def blank_module(model: Model) -> torch.nn.Module:
    """All zeros, and with no forward pass, which neither FSDP nor ZeRO looks at to save or load."""
    root = torch.nn.Module()
    for name, view in model.in_memory.items():
        *path, leaf = name.split(".")
        module, traits = root, model.tensors[first_name(view)]
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        zeros = torch.zeros(view.shape, dtype=getattr(torch, view.dtype))
        if traits.buffer:
            module.register_buffer(leaf, zeros)
        elif name in model.ties:
            module.register_parameter(leaf, root.get_parameter(model.ties[name]))
        else:
            module.register_parameter(leaf, torch.nn.Parameter(zeros, is_trained(traits)))
    return root


def adam_for(module: torch.nn.Module, model: Model) -> torch.optim.AdamW:
    return torch.optim.AdamW(
        {
            "params": [*map(module.get_parameter, group)],
            "weight_decay": hyperparameters(number)["weight_decay"],
        }
        for number, group in enumerate(parameter_groups(model))
    )
