"""The extra `adapter`: which weights have an adapter, its config, and the names that PEFT gives."""

import re
from dataclasses import replace
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import Extra
from shardcheck.models.adapter import FOLDER, Adapted, Adapter, stored_name
from shardcheck.models.adapter_requests import PEFT_PREFIX
from shardcheck.models.model import Model, Tensor
from shardcheck.tensors import views
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.views import View

_ATTENTION = re.compile(
    r".*\.((?:q|k|v|o|qkv|q_a|q_b|kv_b)_proj|kv_a_proj_with_mqa|in_proj_qkvz|qkv)\.weight"
)
_MLP = re.compile(r".*\.((?:gate|up|down|gate_up)_proj)\.weight")
# In the order in which PEFT wraps them, so the first lies deepest.
_EXPERTS = ("experts.gate_up_proj", "experts.down_proj")
_SAVED = ("model.norm", "lm_head")
_EMBEDDING = "model.embed_tokens"
_RANK = 4


def _attach(model: Model, choice: str) -> Model:
    if model.stored_as:
        raise Refusal("adapter cannot be given together with quant or optimizer")
    if optional := [name for name, tensor in model.tensors.items() if tensor.optional]:
        raise Refusal(f"transformers does not load {optional[0]}, so PEFT cannot hold it")
    modules, experts = _modules(model), _experts(model)
    if not modules:
        raise Refusal("it has no projection, such as q_proj, to put an adapter on")
    if choice == "lora-mix":
        return _mixed(model, modules)
    config = _config(model, modules, experts)
    if choice == "lora-embedding":
        if f"{_EMBEDDING}.weight" not in model.in_memory:
            raise Refusal(f"it has no {_EMBEDDING} to train")
        config["modules_to_save"] = ["embed_tokens", *["lm_head"] * _is_odd(model)]
    return _with_adapter(model, config, modules, experts)


def _mixed(model: Model, modules: dict[str, str]) -> Model:
    """Each of two adapters has a kind of module to itself, and they share the others."""
    kinds = sorted({*modules.values()})
    if len(kinds) < 3:
        raise Refusal("a mix needs three kinds of projection")
    plain = _config(model, {}, {}) | {"modules_to_save": None}
    adapters = []
    # A step of one delta is two of the other's, and no sum of them has more than 128 steps.
    for folder, targets, rank, alpha, weight in (
        (FOLDER, kinds[:-1], 2, 16, 0.5),
        (f"{FOLDER}/second", kinds[1:], 4, 8, -1.0),
    ):
        config = plain | {"r": rank, "lora_alpha": alpha, "target_modules": targets}
        model = _with_adapter(model, config, {n: k for n, k in modules.items() if k in targets}, {}, folder)
        assert model.adapter
        adapters.append(replace(model.adapter, weight=weight))
    return replace(model, adapter=replace(adapters[0], others=(adapters[1],)))


def _with_adapter(
    model: Model,
    config: dict[str, Any],
    modules: dict[str, str],
    experts: dict[str, bool],
    folder: str = FOLDER,
) -> Model:
    tensors, adapted, saved = dict(model.tensors), dict[str, Adapted](), dict[str, str]()
    wrapped: dict[str, View] = {}

    def add(key: str, held: str, tensor: Tensor) -> str:
        tensors[name := stored_name(key, folder)] = tensor
        wrapped[held] = views.Whole(tensor.shape, tensor.dtype, name)
        return name

    for name, view in model.in_memory.items():
        module, _, leaf = name.rpartition(".")
        stacked = [f"{module}.{kind.partition('.')[2]}" for kind in _EXPERTS]
        wrappers = (f"{module}.weight" in modules) + sum(one in experts for one in stacked)
        if module.endswith(tuple(config["modules_to_save"] or ())):
            wrapped[f"{module}.original_module.{leaf}"] = view
            own = replace(model.tensors[views.first_name(view)], shape=view.shape)
            saved[name] = add(name, f"{module}.modules_to_save.default.{leaf}", own)
            continue
        wrapped[module + ".base_layer" * wrappers + f".{leaf}"] = view
        if name in modules or name in experts:
            owner = module + ".base_layer" * (name == stacked[0])
            rank = next(
                (r for end, r in config["rank_pattern"].items() if f".{end}." in f"{name}."), config["r"]
            )
            a, b = (
                add(key := factor.name(owner), key.replace(".weight", ".default.weight"), tensor)
                for factor in _factors(view, rank, experts.get(name, False))
                for tensor in [Tensor(factor.shape(view.shape), factor.dtype)]
            )
            adapted[name] = Adapted(a, b, experts.get(name, False))
    wrapped = {PEFT_PREFIX + name: view for name, view in wrapped.items()}
    return replace(model, tensors=tensors, adapter=Adapter(config, adapted, saved, wrapped, folder=folder))


def _factors(weight: View, rank: int, transposed: bool) -> tuple[Companion, Companion]:
    """A follows the weight's inputs, and B its outputs. Stacked experts lie side by side along the rank."""
    *experts, outputs, inputs = range(len(weight.shape))
    if transposed:
        outputs, inputs = inputs, outputs
    rank *= weight.shape[0] if experts else 1
    return (
        Companion("{name}.lora_A.weight", weight.dtype, (rank, Tied(inputs))),
        Companion("{name}.lora_B.weight", weight.dtype, (Tied(outputs), rank)),
    )


def _modules(model: Model) -> dict[str, str]:
    """The weights of the linear layers to adapt, each with its module's last name."""
    # Beside experts, PEFT takes the name of an MLP's projection to mean the experts' too.
    has_experts = any(len(view.shape) == 3 and "expert" in name for name, view in model.in_memory.items())
    matrices = [name for name, view in model.in_memory.items() if len(view.shape) == 2]
    patterns = (_ATTENTION,) if has_experts else (_ATTENTION, _MLP)
    return {name: match[1] for name in matrices for p in patterns if (match := p.fullmatch(name))}


def _experts(model: Model) -> dict[str, bool]:
    """The stacked experts to adapt, and whether each is transposed."""
    found: dict[str, bool] = {}
    for name, fused in model.in_memory.items():
        other = name.removesuffix(_EXPERTS[0]) + _EXPERTS[1]
        if name.endswith(_EXPERTS[0]) and len(fused.shape) == 3 and other in model.in_memory:
            is_plain = fused.shape[1] == 2 * model.in_memory[other].shape[2]
            # PEFT knows that experts are input-major only if their class says so, as gpt-oss's does.
            if is_plain or model.config["model_type"] == "gpt_oss":
                found |= dict.fromkeys((name, other), not is_plain)
    return found


def _config(model: Model, modules: dict[str, str], experts: dict[str, bool]) -> dict[str, Any]:
    """The options follow from the model's shapes, so that its variants cover them alone and together."""
    held = model.in_memory
    outputs = [name for name, kind in modules.items() if kind == "o_proj"]
    is_square = any(len({*held[name].shape}) == 1 for name in outputs)
    is_deep = len(outputs) > 2
    saved = [module for module in _SAVED if f"{module}.weight" in held.keys() - model.ties.keys()]
    # Every scale is a power of two. With rsLoRA, that takes ranks that are squares.
    alpha, rank = (1, 1) if is_square else (2, 8)
    return {
        **{"peft_type": "LORA", "task_type": "CAUSAL_LM", "bias": "none", "lora_dropout": 0.0},
        **{"r": _RANK, "lora_alpha": alpha, "use_rslora": is_square},
        "target_modules": sorted({*modules.values()}),
        "target_parameters": [*_EXPERTS] if experts else None,
        "rank_pattern": dict.fromkeys(["o_proj", *_EXPERTS[: bool(experts)]], rank) if is_deep else {},
        "alpha_pattern": {outputs[1].removesuffix(".weight"): 4} if is_deep else {},
        "modules_to_save": saved if _is_odd(model) and saved else None,
    }


def _is_odd(model: Model) -> bool:
    """Its vocabulary, as after tokens were added."""
    return "lm_head.weight" in model.in_memory and model.in_memory["lm_head.weight"].shape[0] % 2 == 1


LORA = Extra("adapter", ("lora", "lora-embedding", "lora-mix"), _attach)
