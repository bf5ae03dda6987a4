"""`optimizer=adam`: each trained weight has two moments, and a float32 master unless it is float32 itself."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import Extra
from shardcheck.models.model import Model, Tensor
from shardcheck.tensors import views
from shardcheck.tensors.carrying import follow
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import FLOATS
from shardcheck.tensors.views import View

MASTER = "master"
MOMENTS = ("exp_avg", "exp_avg_sq")
STATES = (MASTER, *MOMENTS)
# One for the whole model, however often a form stores it.
STEP = views.Whole((), "float32", "step")


def is_trained(tensor: Tensor) -> bool:
    return tensor.dtype in FLOATS and not (tensor.buffer or tensor.frozen)


def parameter_groups(model: Model) -> list[dict[str, View]]:
    """As trainers have them: the matrices, and then the vectors, which do not decay."""
    trained = {
        name: view
        for name, view in model.in_memory.items()
        if name not in model.ties and is_trained(model.tensors[views.first_name(view)])
    }
    groups = ({n: v for n, v in trained.items() if (len(v.shape) > 1) == decays} for decays in (True, False))
    return [*filter(None, groups)]


def hyperparameters(group: int) -> dict[str, Any]:
    """An entry of `param_groups` as `torch.optim.AdamW` saves it, but for its `params`."""
    return {
        **{"weight_decay": 0.0 if group else 0.1, "lr": 0.001, "betas": (0.9, 0.999), "eps": 1e-8},
        **{"amsgrad": False, "maximize": False, "foreach": None, "capturable": False},
        **{"differentiable": False, "fused": None, "decoupled_weight_decay": True},
    }


def state_of(model: Model, weight: View) -> dict[str, View]:
    """The master and the moments of a view of trained weights, by their names in `STATES`."""
    shape = model.tensors[views.first_name(weight)].shape
    kinds = MOMENTS if weight.dtype == "float32" else STATES
    return {MASTER: weight} | {kind: follow(weight, _companion(shape, kind)) for kind in kinds}


@lru_cache(maxsize=256)
def _companion(shape: tuple[int, ...], kind: str) -> Companion:
    return replace(Companion.like(shape, f"{{name}}.{kind}", "float32"), shapes_value=False)


def _attach(model: Model, choice: str) -> Model:
    if model.stored_as:
        raise Refusal("optimizer cannot be given together with quant or adapter")
    stored_as = {}
    for name, tensor in model.tensors.items():
        if is_trained(tensor):
            if tensor.dtype == "float64":
                raise Refusal(f"{name} is float64, which no float32 master weight can hold")
            kinds = MOMENTS if tensor.dtype == "float32" else STATES
            itself = Companion.like(tensor.shape, "{name}", tensor.dtype)
            stored_as[name] = (itself, *(_companion(tensor.shape, kind) for kind in kinds))
    return replace(model, stored_as=stored_as)


OPTIMIZER = Extra("optimizer", ("adam",), _attach)
