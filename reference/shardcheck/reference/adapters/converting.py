"""From a PEFT folder to a GGUF LoRA file, for the llama architecture."""

import math
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.layouts.fragments import parse
from shardcheck.models.adapter_requests import LlamaBase, ModuleKind
from shardcheck.reference.adapters import gguf_lora, llama, peft_lora
from shardcheck.reference.adapters.lora import LoraModule
from shardcheck.reference.adapters.peft_lora import PeftAdapter
from shardcheck.tensors.arrays import to_numpy


def convert_to_gguf(folder: Path | str, base: LlamaBase, *, ignore_saved_base: bool = False) -> bytes:
    """The file's bytes. What GGUF cannot hold is refused, never dropped.

    PEFT stores the base's own weight beside an adapted embedding or head. If training left that weight as
    it was, `ignore_saved_base` leaves it out.
    """
    from shardcheck.tensors import gguffile

    with naming("base"):
        base = parse(asdict(base), LlamaBase)
    adapter = peft_lora.load_peft(folder)
    if ignore_saved_base:
        adapted = {f"{name}.weight" for name in adapter.modules}
        adapter = replace(adapter, saved={k: v for k, v in adapter.saved.items() if k not in adapted})
    with naming(folder):
        check_no_dora(adapter)
        check_nothing_saved(adapter)
        places = {name: llama.find_module(base, name) for name in adapter.modules}
        _check_fits(adapter, base)
    alpha = shared_alpha(adapter)
    tensors: dict[str, torch.Tensor] = {}
    for name, module in adapter.modules.items():
        place = places[name]
        a = module.a.T if place.gguf_name == llama.EMBEDDING else module.a
        b = interleave(fold_scale(module, alpha), place.rotary_heads)
        tensors |= {place.gguf_name + gguf_lora.A_ENDING: a, place.gguf_name + gguf_lora.B_ENDING: b}
    metadata = {gguf_lora.ARCHITECTURE: base.architecture, **gguf_lora.IS_LORA, gguf_lora.ALPHA: alpha}
    # llama.cpp has no kernels for float64.
    narrowed = {key: t.float() if t.dtype == torch.float64 else t for key, t in tensors.items()}
    return gguffile.encode(metadata, {key: to_numpy(tensor) for key, tensor in narrowed.items()})


def check_no_dora(adapter: PeftAdapter) -> None:
    if adapter.config.use_dora:
        raise Refusal("use_dora: GGUF cannot hold magnitudes; merge the adapter instead", "invalid_document")


def check_nothing_saved(adapter: PeftAdapter) -> None:
    for name in adapter.saved:
        is_own_base = name.removesuffix(".weight") in adapter.modules
        way_out = "pass ignore_saved_base if it is the base's own" if is_own_base else "merge instead"
        raise Refusal(f"GGUF cannot hold the saved tensor {name!r}; {way_out}", "invalid_document")


def shared_alpha(adapter: PeftAdapter) -> float:
    """GGUF has one alpha, and knows no rsLoRA. Choose the one that leaves most modules as they are."""
    wanted = Counter(float(np.float32(module.scale * module.rank)) for module in adapter.modules.values())
    return wanted.most_common(1)[0][0]


def fold_scale(module: LoraModule, alpha: float) -> torch.Tensor:
    """B, times whatever part of its scale the file's alpha does not give it."""
    factor = module.scale / gguf_lora.scale_of(alpha, module.rank)
    # Rounding alpha to float32 is no reason to touch B.
    return module.b if math.isclose(factor, 1, rel_tol=2**-23) else (module.b.double() * factor).float()


def interleave(b: torch.Tensor, heads: int) -> torch.Tensor:
    """Hugging Face keeps a head's two rotary halves apart, and GGUF alternates their rows."""
    return b.reshape(heads, 2, -1, b.shape[1]).transpose(1, 2).reshape(b.shape) if heads else b


def _check_fits(adapter: PeftAdapter, base: LlamaBase) -> None:
    layers = (
        module for layer in range(base.num_hidden_layers) for module in llama.layer_modules(base, layer)
    )
    kinds: dict[str, ModuleKind] = {}
    shapes = {}
    for module in (*llama.outer_modules(base), *layers):
        is_embedding = module.gguf_name == llama.EMBEDDING
        kinds[module.hf_name] = "embedding" if is_embedding else "linear"
        shapes[f"{module.hf_name}.weight"] = module.out_in[::-1] if is_embedding else module.out_in
    peft_lora.check_base(adapter, kinds, shapes)
