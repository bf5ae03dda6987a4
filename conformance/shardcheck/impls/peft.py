"""Hugging Face PEFT: `PeftModel.from_pretrained` and `merge_and_unload`, on whole or made-up models."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import peft
import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from transformers.pytorch_utils import Conv1D

from shardcheck import reference
from shardcheck.contract.errors import Refusal, Unsupported, refusing
from shardcheck.contract.operations import RawRequest
from shardcheck.contract.text import load_json
from shardcheck.kit.models import ModelRequest
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import Part, parse
from shardcheck.models.adapter import FOLDER, MIX_FILE
from shardcheck.models.adapter_requests import LoadPeftDocument, MergeDocument, ModuleKind

T = TypeVar("T")
# What a base tensor holds until PEFT loads a saved one over it.
_UNTOUCHED = -12345.0
_ADAPTER = "default"


class Peft:
    version = peft.__version__
    reads, writes = ("hf:adapter=lora", "hf:adapter=lora-embedding", "hf:adapter=lora-mix"), "hf"
    drops = ("mtp",)

    def convert_model(self, request: ModelRequest) -> None:
        kind = getattr(transformers, request.config["architectures"][0])
        options = {"output_loading_info": True, "ignore_mismatched_sizes": True}
        base, info = kind.from_pretrained(request.checkpoint, **options)
        if info["missing_keys"] or info["mismatched_keys"]:
            raise Unsupported("PEFT never sees the base's checkpoint")
        model = _adapted(base, request.checkpoint / FOLDER)
        if (request.checkpoint / MIX_FILE).exists():
            _mix(model, request.checkpoint)
        model.merge_and_unload().save_pretrained(request.output)

    def load_adapter(self, request: Request) -> dict[str, torch.Tensor]:
        if request.document.get("container") != "peft":
            raise Unsupported("PEFT loads only its own folders")
        document = _parsed(request, LoadPeftDocument)
        blank = torch.tensor(_UNTOUCHED, dtype=getattr(torch, document.base_dtype))
        base = {name: _parameter(blank.expand(shape).clone()) for name, shape in document.base_shapes.items()}
        # Left to itself, PEFT widens a half-precision adapter for training.
        model = _load(document.modules, base, request.root / document.adapter, autocast_adapter_dtype=False)
        tensors: dict[str, torch.Tensor] = {}
        for name, layer in model.get_base_model().named_modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                tensors |= {f"{name}.{part}": tensor for part, tensor in _parts(layer).items()}
            elif isinstance(layer, peft.utils.ModulesToSaveWrapper):
                tensors |= layer.modules_to_save[_ADAPTER].state_dict(prefix=f"{name}.")
        return tensors | {name: t for name, t in model.unload().state_dict().items() if (t != blank).any()}

    def merge_adapter(self, request: Request) -> dict[str, torch.Tensor]:
        document = _parsed(request, MergeDocument)
        if document.adapter_component is not None or document.adapter_checkpoint is not None:
            raise Unsupported("PEFT reads an adapter only from its own folder")
        if not all(map(_is_whole, (*document.fragments, *document.targets))):
            raise Unsupported("PEFT merges whole tensors")
        _decline_damaged_base(request)
        shared: dict[object, nn.Parameter] = {}
        base = {
            f.logical_tensor_id: shared.setdefault(f.tie_group_id or f, _parameter(request.load(f)))
            for f in document.fragments
        }
        merged = (
            _load(document.modules, base, request.root / document.adapter).merge_and_unload().state_dict()
        )
        return {target.payload_key: merged[target.logical_tensor_id] for target in document.targets}


def _load(
    kinds: Mapping[str, ModuleKind], base: Mapping[str, nn.Parameter], folder: Path, **options: Any
) -> Any:
    return _adapted(_build(kinds, base), folder, **options)


def _adapted(model: nn.Module, folder: Path, **options: Any) -> Any:
    # A warning is no refusal, since the caller still gets a model.
    with warnings.catch_warnings(action="ignore"), refusing(RuntimeError, ValueError, SafetensorError):
        return peft.PeftModel.from_pretrained(model, str(folder), local_files_only=True, **options)


def _mix(model: Any, root: Path) -> None:
    """Only `cat` joins adapters of different ranks exactly."""
    weights = load_json(root / MIX_FILE)
    names = [_ADAPTER if folder == FOLDER else Path(folder).name for folder in weights]
    with warnings.catch_warnings(action="ignore"), refusing(RuntimeError, ValueError, SafetensorError):
        for folder, name in zip(weights, names, strict=True):
            if name != _ADAPTER:
                model.load_adapter(str(root / folder), name, local_files_only=True)
    model.add_weighted_adapter(names, [*weights.values()], "mix", combination_type="cat")
    model.set_adapter("mix")


def _build(kinds: Mapping[str, ModuleKind], base: Mapping[str, nn.Parameter]) -> nn.Module:
    root = nn.Module()
    for name, parameter in base.items():
        *path, leaf = name.split(".")
        module = root
        for depth, part in enumerate(path, 1):
            if part not in dict(module.named_children()):
                prefix = ".".join(path[:depth])
                module.add_module(part, _layer(kinds.get(prefix), base.get(f"{prefix}.weight")))
            module = module.get_submodule(part)
        module.register_parameter(leaf, parameter)
    return root


def _layer(kind: ModuleKind | None, weight: torch.Tensor | None) -> nn.Module:
    if weight is None or kind in (None, "other"):
        return nn.Module()
    rows, columns = weight.shape
    if kind == "embedding":
        return nn.Embedding(rows, columns)
    layer: nn.Module = nn.Linear(columns, rows) if kind == "linear" else Conv1D(columns, rows)
    layer.register_parameter("bias", None)
    return layer


def _parts(layer: Any) -> dict[str, torch.Tensor]:
    if _ADAPTER in layer.lora_embedding_A:
        parts = {"A": layer.lora_embedding_A[_ADAPTER], "B": layer.lora_embedding_B[_ADAPTER]}
    else:
        parts = {"A": layer.lora_A[_ADAPTER].weight, "B": layer.lora_B[_ADAPTER].weight}
    if layer.lora_magnitude_vector:
        parts["magnitude"] = layer.lora_magnitude_vector[_ADAPTER].weight
    return parts | {"scale": torch.tensor(layer.scaling[_ADAPTER], dtype=torch.float32)}


def _parameter(tensor: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def _is_whole(part: Part) -> bool:
    return part.flat_range is None and part.element_extent == part.global_shape == part.padded_shape


def _decline_damaged_base(request: Request) -> None:
    """PEFT is handed the base as a model in memory, so a fault in its checkpoint is not PEFT's to find."""
    try:
        reference.reshard(RawRequest(request.root, {**request.document, "statements": []}))
    except Refusal as refusal:
        raise Unsupported("PEFT never sees the base's checkpoint") from refusal


def _parsed(request: Request, kind: type[T]) -> T:
    try:
        return parse(request.document, kind)
    except Refusal as refusal:
        raise Unsupported("PEFT never sees the request") from refusal
