"""A tiny config's tensors, on disk and in memory, from watching what transformers does with numbered ones."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from shardcheck.contract.errors import Refusal
from shardcheck.models.architecture import CONSTANTS
from shardcheck.models.catalogue import ModelSpec, is_built_in
from shardcheck.models.configs import Config
from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.keys import changed, entries
from shardcheck.models.from_transformers.shrinking import as_saved, is_stable, shrink, with_defaults
from shardcheck.models.model import Model
from shardcheck.tensors import view_data, views
from shardcheck.tensors.fitting import Fitter


def specify(name: str, config: Config, quantised: bool = False) -> ModelSpec:
    """Raises `Refusal`."""
    tiny = shrink(config, quantised)
    listed = _listed(name, tiny)
    if not is_built_in(tiny):
        return listed
    # Only a built-in architecture knows what each tensor is for, which forms with their own names need.
    # It knows none of transformers' defaults, so it may need those written out.
    saved = as_saved(tiny)
    for stated in (tiny, with_defaults(tiny), saved):
        known = ModelSpec(name, _with_own_constants(stated))
        with suppress(Refusal):
            is_alike = _outline(known.describe().without({"mtp"})) == _outline(listed.describe())
            if is_alike and is_stable(known.config):
                return known
    return replace(listed, config=saved)


def _with_own_constants(config: Config) -> Config:
    """A converter that drops one of these is wrong only if it is not transformers' default."""
    return changed(config, {key: CONSTANTS[key[-1]] for key, _ in entries(config) if key[-1] in CONSTANTS})


def _outline(model: Model) -> object:
    held = {name: view_data.data_of(view) for name, view in model.in_memory.items()}
    return {name: tensor.shape for name, tensor in model.tensors.items()}, held, model.ties


def _listed(name: str, config: Config) -> ModelSpec:
    model = library.skeleton(config)
    state, kept = model.state_dict(keep_vars=True), library.untied(model)
    owners = {id(state[key]): key for key in kept}
    ties = {key: owners.get(id(tensor)) for key, tensor in state.items() if key not in kept}
    if loose := [key for key, owner in ties.items() if not owner]:
        raise Refusal(f"transformers does not save {loose[0]}, and does not say what it is tied to")
    if empty := [key for key in kept if not state[key].numel()]:
        raise Refusal(f"{empty[0]} has no elements, so its name on disk cannot be told")
    numbers = _numbered({key: state[key] for key in kept})
    saved = library.as_saved(model, numbers)
    _check_round_trip(config, numbers, saved)

    # In the order of the state dict.
    saved = dict(sorted(saved.items(), key=lambda item: int(item[1].min())))
    places = np.argsort(torch.cat([tensor.flatten() for tensor in saved.values()]).numpy())
    fitter = Fitter({key: views.Whole(tuple(t.shape), "float32", key) for key, t in saved.items()})
    held = {key: fitter.view_of(key, np.asarray(places[t.long().numpy()])) for key, t in numbers.items()}
    traits = _traits(model, kept)
    origins = {stored: key for key, view in held.items() for stored in views.names_in(view)}
    tensors = {key: {"shape": [*tensor.shape], **traits[origins[key]]} for key, tensor in saved.items()}
    for key, owner in ties.items():
        if not isinstance(view := held[str(owner)], views.Whole):
            raise Refusal(f"{key} is tied to {owner}, which transformers rearranges when it saves it")
        held[key] = view
        # A converter may write it out, under either of its names.
        aliases = {key, *library.as_saved(model, {key: numbers[str(owner)]})} - tensors.keys()
        tensors |= {alias: {"tied_to": view.name} for alias in sorted(aliases)}
    return ModelSpec(name, config, tensors, {key: view_data.data_of(held[key]) for key in state})


def _numbered(state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A tiny model has few enough elements for float32 to count them."""
    sizes = [tensor.numel() for tensor in state.values()]
    runs = torch.arange(sum(sizes), dtype=torch.float32).split(sizes)
    return {key: run.reshape(t.shape).clone() for (key, t), run in zip(state.items(), runs, strict=True)}


def _check_round_trip(
    config: Config, numbers: Mapping[str, torch.Tensor], saved: Mapping[str, torch.Tensor]
) -> None:
    every = torch.cat([tensor.flatten().float() for tensor in saved.values()]).sort().values
    if not torch.equal(every, torch.arange(sum(t.numel() for t in numbers.values()), dtype=torch.float32)):
        raise Refusal("transformers does more than move elements when it saves this model")
    loaded = library.as_loaded(config, {key: tensor.clone() for key, tensor in saved.items()})
    for key, tensor in numbers.items():
        if key not in loaded or not torch.equal(loaded[key], tensor.to(loaded[key].dtype)):
            raise Refusal(f"transformers does not load {key} as it saved it")


def _traits(model: Any, names: list[str]) -> dict[str, dict[str, Any]]:
    """The keys of each tensor's entry in a `ModelSpec`, but for its shape."""
    always, sometimes = library.float32_patterns(model)
    parameters, state = dict(model.named_parameters(remove_duplicate=False)), model.state_dict()

    def matches(patterns: list[str], name: str) -> bool:
        return any(re.search(pattern.replace("*", ".*"), name) for pattern in patterns)

    def of(name: str) -> dict[str, Any]:
        dtype, (module, _, leaf) = state[name].dtype, name.rpartition(".")
        traits = {
            "buffer": name not in parameters,
            "norm": leaf == "weight" and "Norm" in type(model.get_submodule(module)).__name__,
            "optional": name in (model._keys_to_ignore_on_save or ()) and "unsaved",
        }
        if not dtype.is_floating_point:
            traits["dtype"] = str(dtype).removeprefix("torch.")
        elif matches(always, name):
            traits |= {"dtype": "float32", "keeps_dtype": True}
        else:
            traits["coarse"] = traits["buffer"] or dtype != torch.bfloat16 or matches(sometimes, name)
        return {key: value for key, value in traits.items() if value}

    return {name: of(name) for name in names}
