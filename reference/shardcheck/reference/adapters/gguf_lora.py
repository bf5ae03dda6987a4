"""GGUF LoRA files."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.files import naming
from shardcheck.models.adapter_requests import LlamaBase
from shardcheck.reference.adapters import llama, lora
from shardcheck.reference.adapters.files import read_file
from shardcheck.reference.adapters.lora import LoraAdapter, LoraModule
from shardcheck.tensors.arrays import to_torch

A_ENDING, B_ENDING = ".weight.lora_a", ".weight.lora_b"
ALPHA = "adapter.lora.alpha"
ARCHITECTURE = "general.architecture"
INVOCATION = "adapter.alora.invocation_tokens"
IS_LORA = {"general.type": "adapter", "adapter.type": "lora"}


def load_gguf(path: Path | str, base: LlamaBase | None = None) -> LoraAdapter:
    """Modules have GGUF's names, such as `blk.0.attn_k`. Without `base`, any architecture will do."""
    # Importing gguf takes a moment that other containers need not pay.
    from shardcheck.tensors import gguffile

    with naming(path):
        metadata, arrays = gguffile.decode(read_file(Path(path))[0], "it")
        check_metadata(metadata, base)
        alpha = alpha_of(metadata)
        tensors = {key: to_torch(array) for key, array in arrays.items()}
        _check_supported(path, metadata, tensors)
        modules = {name: _module(tensors, name, alpha, base) for name in module_names(tensors)}
        return LoraAdapter(MappingProxyType(modules))


def _check_supported(
    path: Path | str, metadata: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]
) -> None:
    """What llama.cpp's converter writes, and plain pairs cannot express."""
    if INVOCATION in metadata:
        raise Unsupported(f"{path}: {INVOCATION} makes it an activated LoRA, which is not supported")
    for key, tensor in tensors.items():
        if key.endswith(("_norm.weight", "_norm.bias")):
            raise Unsupported(f"{path}: {key!r} replaces a norm's weights, which is not supported")
        name, b = key.removesuffix(A_ENDING), tensors.get(key.removesuffix(A_ENDING) + B_ENDING)
        if name.endswith("_exps") and b is not None and tensor.ndim == b.ndim == 3:
            raise Unsupported(f"{path}: {name!r} has a pair for each expert, which is not supported")


def check_metadata(metadata: Mapping[str, Any], base: LlamaBase | None) -> None:
    if not isinstance(metadata.get(ARCHITECTURE), str):
        raise Refusal(f"{ARCHITECTURE} is missing or is not a string", "invalid_document")
    for key, wanted in (IS_LORA | ({ARCHITECTURE: base.architecture} if base else {})).items():
        if metadata.get(key) != wanted:
            raise Refusal(f"{key} is {metadata.get(key)!r}, not {wanted!r}", "invalid_document")


def alpha_of(metadata: Mapping[str, Any]) -> float:
    alpha = metadata.get(ALPHA, np.float32(0))
    if not isinstance(alpha, np.float32) or not np.isfinite(alpha):
        raise Refusal(f"{ALPHA} must be a finite FLOAT32, not {alpha!r}", "invalid_document")
    return float(alpha)


def scale_of(alpha: float, rank: int) -> float:
    return alpha / rank if alpha else 1.0


def module_names(tensors: Mapping[str, torch.Tensor]) -> list[str]:
    if not tensors:
        raise Refusal("holds no tensors", "missing_tensor")
    for key in tensors:
        if not key.endswith((A_ENDING, B_ENDING)):
            raise Refusal(f"{key!r} ends in neither {A_ENDING} nor {B_ENDING}", "missing_tensor")
    return sorted({key[: -len(A_ENDING)] for key in tensors})


def _module(
    tensors: Mapping[str, torch.Tensor], name: str, alpha: float, base: LlamaBase | None
) -> LoraModule:
    a, b = lora.pair_of(tensors, name + A_ENDING, name + B_ENDING)
    upright = a.T if name == llama.EMBEDDING else a
    lora.check_rank(name, upright, b, b.shape[1])
    if base:
        module = llama.find_module(base, name)
        if module.gguf_name != name:
            raise Refusal(f"GGUF's name for {name!r} is {module.gguf_name!r}", "missing_tensor")
        lora.check_fit(name, upright, b, module.out_in)
    return LoraModule(a, b, scale_of(alpha, b.shape[1]))
