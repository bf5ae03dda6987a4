"""A real config's model made tiny, as data that a case can keep."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from shardcheck.contract.errors import Refusal
from shardcheck.models.architectures.relatives import RELATIVES
from shardcheck.models.assigning import family_roles
from shardcheck.models.catalogue import ModelSpec, architectures, is_built_in
from shardcheck.models.configs import Config
from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.measuring import measured
from shardcheck.models.from_transformers.needs import USUAL, Needs
from shardcheck.models.from_transformers.observing import observed
from shardcheck.models.from_transformers.shrinking import as_saved, is_stable, shrink
from shardcheck.models.model import Model, Tensor
from shardcheck.tensors import view_data
from shardcheck.tensors.evaluation import numbered


def specify(name: str, config: Config, needs: Needs = USUAL) -> ModelSpec:
    """Raises `Refusal`."""
    model = observed(tiny := shrink(config, needs))
    if is_built_in(tiny):
        # Its table also knows what transformers does not load, such as an MTP layer.
        for known in (ModelSpec(name, tiny), ModelSpec(name, as_saved(tiny))):
            with suppress(Refusal):
                if _outline(known.describe().without({"mtp"})) == _outline(model) and is_stable(known.config):
                    return known
    _check_loading(model)
    spec = listed(name, model)
    # Without conventions, only the forms that need roles refuse it.
    with suppress(Refusal):
        spec = replace(spec, conventions=asdict(measured(model, family_roles(model, architectures()))))
    is_relative = any(each.config["model_type"] == tiny["model_type"] for each in RELATIVES)
    # A table's shapes need the sizes that the config leaves to their defaults.
    if is_relative and not _has_roles(spec) and _has_roles(full := replace(spec, config=as_saved(tiny))):
        return full
    return spec


def _has_roles(spec: ModelSpec) -> bool:
    with suppress(Refusal):
        return bool(spec.describe().roles())
    return False


def listed(name: str, model: Model) -> ModelSpec:
    tensors = {key: _entry(tensor, model.config["dtype"]) for key, tensor in model.tensors.items()}
    tensors |= {key: {"tied_to": stored} for key, stored in model.ties.items()}
    return ModelSpec(name, model.config, tensors, _held(model))


def _held(model: Model) -> dict[str, Any]:
    return {name: view_data.data_of(view) for name, view in model.in_memory.items()}


def _outline(model: Model) -> object:
    return {name: tensor.shape for name, tensor in model.tensors.items()}, _held(model), model.ties


def _entry(tensor: Tensor, dtype: str) -> dict[str, Any]:
    """A dtype is stated only where no cast of the model may change it."""
    entry = {key: value for key, value in asdict(tensor).items() if value} | {"shape": [*tensor.shape]}
    return (
        entry
        if tensor.keeps_dtype or tensor.dtype != dtype
        else {k: v for k, v in entry.items() if k != "dtype"}
    )


def _check_loading(model: Model) -> None:
    """Real loading of numbered elements is the witness of what was recorded. float32 can count them."""
    numbers, _ = numbered({name: np.empty(tensor.shape, bool) for name, tensor in model.tensors.items()})
    saved = {name: torch.tensor(numbers(view), dtype=torch.float32) for name, view in model.on_disk.items()}
    loaded = library.as_loaded(model.config, saved)
    for key, view in model.in_memory.items():
        if key not in loaded or not torch.equal(
            loaded[key], torch.tensor(numbers(view)).to(loaded[key].dtype)
        ):
            raise Refusal(f"transformers does not load {key} as it saved it")
