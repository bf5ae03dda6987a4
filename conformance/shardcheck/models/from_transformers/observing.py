"""The model that transformers builds of a config, at any size, from watching it save and load no weights."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import Config
from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.loader import Loader
from shardcheck.models.from_transformers.recording import Recorder
from shardcheck.models.from_transformers.unread import unread_by
from shardcheck.models.model import Model, Tensor
from shardcheck.tensors import views
from shardcheck.tensors.views import View, Whole


def observed(config: Config) -> Model:
    """`config` names its class and its dtype. The model has no roles. Raises `Refusal`."""
    skeleton = library.skeleton(config)
    state = skeleton.state_dict(keep_vars=True)
    owners = _owners(skeleton, state)
    with library.asking("save and load it"):
        loader = Loader(skeleton)
        saved = loader.saved({key: state[key].detach() for key, owner in owners.items() if key == owner})
        if len(saved) > limits.MAX_MODEL_TENSORS:
            raise Refusal(f"the config calls for over {limits.MAX_MODEL_TENSORS} tensors", "limit_exceeded")
        traits = _traits(skeleton, loader, config["dtype"])
        held = _loaded(loader, saved, traits)
    tensors: dict[str, Tensor] = {}
    for key, owner in owners.items():
        if owner not in held or held[owner].shape != tuple(state[key].shape):
            raise Refusal(f"transformers does not load {key} by only moving elements of what it saves")
        for name in views.names_in(held[owner]) if key == owner else ():
            tensors[name] = Tensor(tuple(saved[name].shape), **traits[key])
    if sum(each.numel() for each in saved.values()) != sum(state[key].numel() for key in {*owners.values()}):
        raise Refusal("transformers saves elements that it does not load")
    ties: dict[str, str] = {}
    for key, owner in ((key, owner) for key, owner in owners.items() if key != owner):
        if not isinstance(view := held[owner], Whole):
            raise Refusal(f"{key} is tied to {owner}, which transformers rearranges when it saves it")
        # A converter may write it out, under either of its names.
        ties |= dict.fromkeys(
            sorted({key, *loader.saved({key: state[key].detach()})} - tensors.keys()), view.name
        )

    def own_name(stored: str) -> str | None:
        name, pattern = loader.destination(stored)
        prefixed = f"{skeleton.base_model_prefix}.{stored}"
        return name if not pattern else prefixed if prefixed in tensors else None

    in_memory = {key: held[owner] for key, owner in owners.items()}
    return Model(config, tensors, in_memory, ties, own_name=own_name, is_unread=unread_by(skeleton, loader))


def _owners(skeleton: Any, state: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """For each name, the one of its tied names that is saved."""
    groups = defaultdict(list)
    for key, tensor in state.items():
        groups[id(tensor)].append(key)
    followers = skeleton.all_tied_weights_keys
    return {key: min(groups[id(tensor)], key=followers.__contains__) for key, tensor in state.items()}


def _loaded(
    loader: Loader, saved: Mapping[str, torch.Tensor], traits: Mapping[str, Mapping[str, Any]]
) -> dict[str, View]:
    recorder, stand_ins = Recorder(), {name: tensor.detach() for name, tensor in saved.items()}
    for name, tensor in stand_ins.items():
        if key := loader.destination(name)[0]:
            recorder.add(tensor, Whole(tuple(tensor.shape), traits[key]["dtype"], name))
    with recorder:
        loaded = dict(loader.loaded(stand_ins))
    return {key: view for key, tensor in loaded.items() if (view := recorder.view_of(tensor))}


def _traits(skeleton: Any, loader: Loader, dtype: str) -> dict[str, dict[str, Any]]:
    """By its name in memory, the fields of each `Tensor` but for its shape."""
    (always, sometimes), unsaved = loader.float32_patterns(), loader.unsaved()
    parameters = dict(skeleton.named_parameters(remove_duplicate=False))

    def matches(patterns: list[str], name: str) -> bool:
        return any(re.search(pattern.replace("*", ".*"), name) for pattern in patterns)

    def of(name: str, built: torch.dtype) -> dict[str, Any]:
        module, _, leaf = name.rpartition(".")
        traits = {
            "dtype": dtype,
            "buffer": name not in parameters,
            "norm": leaf == "weight" and "Norm" in type(skeleton.get_submodule(module)).__name__,
            "optional": "unsaved" if name in unsaved else None,
        }
        if not built.is_floating_point:
            return traits | {"dtype": str(built).removeprefix("torch.")}
        if matches(always, name):
            return traits | {"dtype": "float32", "keeps_dtype": True}
        return traits | {"coarse": traits["buffer"] or built != torch.bfloat16 or matches(sometimes, name)}

    return {name: of(name, tensor.dtype) for name, tensor in skeleton.state_dict().items()}
