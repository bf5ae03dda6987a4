"""The extra `quant`: which of a tiny model's weights are quantised, and the config that says so."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import Extra
from shardcheck.models.model import Model
from shardcheck.models.quantisation import QUANTIZATION_KEY, Scheme
from shardcheck.models.schemes import scheme_of, turned_scheme_of
from shardcheck.models.schemes.target import Target
from shardcheck.tensors.boxes import TensorInfo

_GROUP = 128
_PROJECTION = re.compile(r"\.layers\.\d+\.(.*(?:_proj|_proj_with_mqa|\.w[123]))\.weight")
_WITH_CONV1D = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_CONV1D = re.compile(r"\.(c_attn|q_attn|c_proj|c_fc)\.weight")
_STACKED_EXPERTS = (".experts.gate_up_proj", ".experts.down_proj")


def quantised(
    model: Model, config: Mapping[str, Any], weights: Iterable[str], stored: Mapping[str, TensorInfo]
) -> Model:
    """The model with these weights stored as the `quantization_config` says. Raises `Refusal`."""
    model = replace(model, config={**model.config, QUANTIZATION_KEY: config})
    has_conv1d = model.config.get("model_type") in _WITH_CONV1D

    def scheme(name: str) -> Scheme:
        read = turned_scheme_of if has_conv1d and _CONV1D.search(name) else scheme_of
        return read(config, Target(name, model.tensors[name].shape, model.tensors[name].dtype, stored))

    schemes = {name: scheme(name) for name in weights}
    stored_as = {name: scheme.companions for name, scheme in schemes.items()}
    return replace(model, schemes=schemes, stored_as={**model.stored_as, **stored_as})


def _attach(model: Model, kind: str) -> Model:
    if kind == "mxfp4":
        weights = [name for name in model.tensors if name.endswith(_STACKED_EXPERTS)]
    else:
        # The output projection stands for the modules that a real recipe leaves out.
        weights = [name for name in model.tensors if _PROJECTION.search(name) and ".o_proj." not in name]
    if not weights:
        raise Refusal(f"it has no weight that {kind} is for")
    left = [
        n.removesuffix(".weight") for n, t in model.tensors.items() if len(t.shape) == 2 and n not in weights
    ]
    left = [*dict.fromkeys([*(name for name in left if "embed_tokens" not in name), "lm_head"])]
    model = quantised(model, _config(kind, weights, left), weights, {})
    for name, scheme in model.schemes.items():
        _check_sizes(name, model, scheme)
    return model


def _check_sizes(name: str, model: Model, scheme: Scheme) -> None:
    """Only FP8 may end in a short block."""
    shape, inputs = model.tensors[name].shape, scheme.scales.ratio(1)
    if max(shape) <= max(inputs, _GROUP * (scheme.kind != "mxfp4")):
        raise Refusal(f"{name} is {list(shape)}, which is too small for the real blocks of {scheme.kind}")
    for companion in scheme.companions if scheme.kind != "fp8-block" else ():
        for axis, size in enumerate(shape):
            if size % companion.ratio(axis):
                needs = f"{scheme.kind} needs a multiple of {companion.ratio(axis)}"
                raise Refusal(f"{name} has {size} along axis {axis}, and {needs}")


def _config(kind: str, weights: list[str], left: list[str]) -> dict[str, Any]:
    int4 = {"bits": 4, "group_size": _GROUP}
    match kind:
        case "fp8-block":
            blocks = {"fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [_GROUP, _GROUP]}
            return {"quant_method": "fp8", **blocks, "modules_to_not_convert": left}
        case "gptq":
            modules = [*dict.fromkeys(match[1] for name in weights if (match := _PROJECTION.search(name)))]
            order = {"sym": True, "desc_act": False, "checkpoint_format": "gptq"}
            return {"quant_method": "gptq", **int4, **order, "modules_in_block_to_quantize": [modules]}
        case "awq":
            packing = {"zero_point": True, "version": "gemm"}
            return {"quant_method": "awq", **int4, **packing, "modules_to_not_convert": left}
        case "mxfp4":
            modules = [
                "model.layers.*.self_attn",
                "model.layers.*.mlp.router",
                "model.embed_tokens",
                "lm_head",
            ]
            return {"quant_method": "mxfp4", "modules_to_not_convert": modules}
        case "fp8-tensor":
            numbers = {"num_bits": 8, "type": "float", "symmetric": True, "strategy": "tensor"}
            return _compressed_tensors("float-quantized", numbers, left)
    numbers = {"num_bits": 4, "type": "int", "symmetric": False, "strategy": "group", "group_size": _GROUP}
    return _compressed_tensors(kind, numbers, left)


def _compressed_tensors(packing: str, numbers: dict[str, Any], left: list[str]) -> dict[str, Any]:
    group = {"targets": ["Linear"], "weights": {**numbers, "dynamic": False}, "input_activations": None}
    return {
        "quant_method": "compressed-tensors",
        "format": packing,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": left,
    }


QUANT = Extra("quant", ("fp8-block", "fp8-tensor", "gptq", "awq", "pack-quantized", "mxfp4"), _attach)
