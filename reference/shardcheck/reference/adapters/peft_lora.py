"""PEFT adapters: sorting their keys, and holding them against a base."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import torch

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.files import naming
from shardcheck.contract.text import suggestion
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE, PEFT_PREFIX, PEFT_WEIGHTS_FILE, ModuleKind
from shardcheck.reference.adapters import lora
from shardcheck.reference.adapters.files import read_file
from shardcheck.reference.adapters.lora import LoraAdapter, LoraModule
from shardcheck.reference.adapters.peft_config import PeftConfig, read_config
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.boxes import Shape

_LINEAR = (".lora_A.weight", ".lora_B.weight")
_EMBEDDING = (".lora_embedding_A", ".lora_embedding_B")
_MAGNITUDE = ".lora_magnitude_vector"


@dataclass(frozen=True, eq=False)
class PeftAdapter(LoraAdapter):
    # Whole tensors that replace the base's, by the base's names.
    saved: Mapping[str, torch.Tensor]
    # The modules that were stored as embeddings.
    embeddings: frozenset[str]
    config: PeftConfig


def load_peft(folder: Path | str) -> PeftAdapter:
    """What `save_pretrained` wrote. Whether it fits a base is checked when it is merged."""
    config = read_config(Path(folder, PEFT_CONFIG_FILE))
    with naming(Path(folder, PEFT_WEIGHTS_FILE)):
        return assemble(config, read_weights(Path(folder)))


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    path = folder / PEFT_WEIGHTS_FILE
    return {key: to_torch(array) for key, array in tensorfile.decode(read_file(path)[0], path).items()}


def assemble(
    config: PeftConfig, stored: Mapping[str, torch.Tensor], may_be_empty: bool = False
) -> PeftAdapter:
    """Every key ends up in the result, or is refused."""
    tensors = without_prefix(stored)
    owners = {key: module_of(key) for key in tensors}
    names = sorted({name for name in owners.values() if name is not None})
    if not (names or may_be_empty):
        raise Refusal("holds no LoRA tensors", "missing_tensor")
    embeddings = frozenset(name for name in names if any(name + end in tensors for end in _EMBEDDING))
    modules = {name: _module(config, tensors, name, name in embeddings) for name in names}
    saved = saved_tensors({key: tensors[key] for key, owner in owners.items() if owner is None})
    return PeftAdapter(MappingProxyType(modules), MappingProxyType(saved), embeddings, config)


def without_prefix(stored: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    for key in stored:
        if not key.startswith(PEFT_PREFIX):
            raise Refusal(f"{key!r} does not start with {PEFT_PREFIX!r}", "missing_tensor")
    return {key.removeprefix(PEFT_PREFIX): tensor for key, tensor in stored.items()}


def module_of(key: str) -> str | None:
    """None for a tensor that is stored whole."""
    for ending in (*_LINEAR, *_EMBEDDING, _MAGNITUDE):
        if key.endswith(ending):
            return key.removesuffix(ending)
    return None


def saved_tensors(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    saved = {}
    for key, tensor in tensors.items():
        name = key.replace(".base_layer.", ".")
        if name in saved:
            raise Refusal(f"{name!r} is stored twice, with and without base_layer", "invalid_document")
        saved[name] = tensor
    return saved


def check_base(adapter: PeftAdapter, kinds: Mapping[str, ModuleKind], shapes: Mapping[str, Shape]) -> None:
    """`shapes` has every tensor of the base."""
    for name, module in adapter.modules.items():
        kind, shape = kinds.get(name, "other"), shapes.get(f"{name}.weight")
        if shape is None:
            raise Refusal(f"the base has no module {name!r}{suggestion(name, kinds)}", "missing_tensor")
        if kind == "other" or (kind == "embedding") != (name in adapter.embeddings):
            raise Refusal(f"{name!r} is of kind {kind!r}, which does not take these keys", "missing_tensor")
        lora.check_fit(name, module.a, module.b, shape if kind == "linear" else shape[::-1])
    check_saved(adapter, shapes)
    check_complete(adapter, kinds, shapes)


def check_saved(adapter: PeftAdapter, shapes: Mapping[str, Shape]) -> None:
    for name, tensor in adapter.saved.items():
        if name not in shapes:
            raise Refusal(f"the base has no tensor {name!r}{suggestion(name, shapes)}", "missing_tensor")
        if tensor.shape != shapes[name]:
            sizes = f"{list(tensor.shape)}, but the base's is {list(shapes[name])}"
            raise Refusal(f"the saved {name!r} has shape {sizes}", "shape_mismatch")


def check_complete(
    adapter: PeftAdapter, kinds: Mapping[str, ModuleKind], shapes: Mapping[str, Shape]
) -> None:
    for name, kind in kinds.items():
        if kind != "other" and adapter.config.targets(name) and name not in adapter.modules:
            raise Refusal(f"target_modules selects {name!r}, which has no A and B", "missing_tensor")
    for name in shapes:
        if adapter.config.saves(name.rpartition(".")[0]) and name not in adapter.saved:
            raise Refusal(f"modules_to_save promises {name!r}, which is not stored", "missing_tensor")


def check_targeted(config: PeftConfig, name: str) -> None:
    if not config.targets(name):
        raise Refusal(f"{name!r} has an A or B, but the config does not select it", "missing_tensor")


def magnitude_of(config: PeftConfig, name: str, found: torch.Tensor | None, rows: int) -> torch.Tensor | None:
    key = name + _MAGNITUDE
    if config.use_dora != (found is not None):
        state = "is missing, but use_dora is true" if config.use_dora else "is stored, but use_dora is false"
        raise Refusal(f"{key!r} {state}", "missing_tensor")
    if found is not None:
        lora.check_float(key, found)
        if found.shape != (rows,):
            raise Refusal(f"{key!r} has shape {list(found.shape)}, not [{rows}]", "shape_mismatch")
    return found


def _is_convolution(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    """A is [rank, in, *kernel], and B has a kernel of ones."""
    if a is None or b is None or not 3 <= a.ndim == b.ndim <= 5:
        return False
    return bool(a.numel()) and all(size == 1 for size in b.shape[2:])


def _module(
    config: PeftConfig, tensors: Mapping[str, torch.Tensor], name: str, is_embedding: bool
) -> LoraModule:
    check_targeted(config, name)
    if is_embedding and any(name + ending in tensors for ending in _LINEAR):
        raise Refusal(f"{name!r} has the keys of both an embedding and a linear layer", "missing_tensor")
    if _is_convolution(*(tensors.get(name + ending) for ending in _LINEAR)):
        raise Unsupported(f"{name!r} is the LoRA of a convolution, which is not supported")
    a, b = lora.pair_of(tensors, *(name + ending for ending in (_EMBEDDING if is_embedding else _LINEAR)))
    lora.check_rank(name, a, b, config.rank_of(name))
    magnitude = magnitude_of(config, name, tensors.get(name + _MAGNITUDE), len(b))
    return LoraModule(a, b, config.scale_of(name), magnitude)
