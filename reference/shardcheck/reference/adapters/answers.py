"""The `load_adapter` and `convert_adapter` operations: from a request to the public functions and back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from shardcheck.contract.files import naming
from shardcheck.contract.operations import Answer, RawRequest
from shardcheck.layouts.fragments import parse
from shardcheck.models.adapter_requests import (
    CONVERTED_FILE,
    ConvertDocument,
    LoadArtifactDocument,
    LoadGgufDocument,
    LoadPeftDocument,
)
from shardcheck.reference.adapters import peft_lora
from shardcheck.reference.adapters.conditioning import load_conditioning
from shardcheck.reference.adapters.converting import convert_to_gguf
from shardcheck.reference.adapters.gguf_lora import load_gguf
from shardcheck.reference.adapters.lora import LoraModule
from shardcheck.reference.adapters.pairs import load_pair
from shardcheck.reference.validation import check_file_name


@dataclass(frozen=True)
class _Envelope:
    container: Literal["peft", "gguf", "artifact"]


def answer_load_adapter(request: RawRequest) -> Answer:
    container = parse(request.document, _Envelope).container
    return {"peft": _peft, "gguf": _gguf, "artifact": _artifact}[container](request)


def answer_convert_adapter(request: RawRequest) -> Answer:
    document = parse(request.document, ConvertDocument)
    return Answer(files={CONVERTED_FILE: convert_to_gguf(_inside(request, document.adapter), document.base)})


def _peft(request: RawRequest) -> Answer:
    document = parse(request.document, LoadPeftDocument)
    folder = _inside(request, document.adapter)
    adapter = peft_lora.load_peft(folder)
    with naming(folder):
        peft_lora.check_base(adapter, document.modules, document.base_shapes)
    return Answer(_tensors(adapter.modules) | dict(adapter.saved))


def _gguf(request: RawRequest) -> Answer:
    document = parse(request.document, LoadGgufDocument)
    return Answer(_tensors(load_gguf(_inside(request, document.file), document.base).modules))


def _artifact(request: RawRequest) -> Answer:
    document = parse(request.document, LoadArtifactDocument)
    pair = load_pair(
        _inside(request, document.embedding),
        _inside(request, document.te_adapter),
        document.sizes,
        embedding_strength=document.embedding_strength,
        internal_strength=document.internal_strength,
    )
    tensors = _tensors(pair.modules) | {f"embedding.{key}": t for key, t in pair.embedding.tensors.items()}
    facts: dict[str, Any] = {"diagnostics": asdict(pair.diagnostics)}
    if document.conditioning is not None:
        found = load_conditioning(_inside(request, document.conditioning), pair)
        tensors["conditioning.states"] = found.states
        facts["conditioning"] = {"mode": found.mode, "literal": found.literal, "routable": found.routable}
    return Answer(tensors, facts)


def _tensors(modules: Mapping[str, LoraModule]) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for name, module in modules.items():
        scale = torch.tensor(module.scale, dtype=torch.float32)
        parts = {"A": module.a, "B": module.b, "scale": scale, "magnitude": module.magnitude}
        tensors |= {f"{name}.{part}": tensor for part, tensor in parts.items() if tensor is not None}
    return tensors


def _inside(request: RawRequest, name: str) -> Path:
    check_file_name(name)
    return request.root / name
