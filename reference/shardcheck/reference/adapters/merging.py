"""The `merge_adapter` operation."""

import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import torch

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.contract.operations import RawRequest
from shardcheck.layouts.fragments import Manifest, Target, parse
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE, MergeDocument, ModuleKind
from shardcheck.reference.adapters import lora, peft_lora
from shardcheck.reference.adapters.lora import LoraModule
from shardcheck.reference.adapters.peft_config import PeftConfig, read_config
from shardcheck.reference.adapters.peft_lora import PeftAdapter
from shardcheck.reference.execution import whole
from shardcheck.reference.integrity import load_payloads, read_files
from shardcheck.reference.planning import plan_targets
from shardcheck.reference.validation import StoredTensor, check_file_name, check_manifest, tie_groups
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import itemsize


def merge_adapter(request: RawRequest) -> dict[str, torch.Tensor]:
    """One merged tensor for each target, by `payload_key`. Raises `Refusal`."""
    document = parse(request.document, MergeDocument)
    if document.adapter_component is not None and document.adapter_checkpoint is not None:
        raise Refusal("give adapter_component or adapter_checkpoint, not both", "invalid_document")
    stored = check_manifest(document)
    base = {
        name: tensor
        for name, tensor in stored.items()
        if tensor.groups[0][0].component_id != document.adapter_component
    }
    plan_targets(base, document.targets)
    if (
        sum(math.prod(t.padded_shape) * itemsize(t.dtype) for t in document.targets)
        > limits.MAX_IN_MEMORY_BYTES
    ):
        raise Refusal(f"the targets take more than {limits.MAX_IN_MEMORY_BYTES} bytes", "limit_exceeded")
    tensors = _whole_tensors(request.root, document, stored)
    inside = {name: tensor for name, tensor in stored.items() if name not in base}
    merged = merge_peft(
        {name: tensors[name] for name in base},
        _adapter(request.root, document, _by_fqn(inside, tensors)),
        kinds=document.modules,
        ties=[[tensor.name for tensor in group] for group in tie_groups(base).values()],
    )
    return {target.payload_key: cut(merged[target.logical_tensor_id], target) for target in document.targets}


def merge_peft(
    base: Mapping[str, torch.Tensor],
    adapter: PeftAdapter,
    *,
    kinds: Mapping[str, ModuleKind] | None = None,
    ties: Iterable[Collection[str]] = (),
) -> dict[str, torch.Tensor]:
    """The base's tensors with the adapter merged in. `base` is not changed; untouched tensors are shared.

    `kinds` says what each module is. Without it, the adapter's keys and its `fan_in_fan_out` say.
    `ties` lists the groups of names that are one parameter.
    """
    shapes = {name: tuple(tensor.shape) for name, tensor in base.items()}
    kinds = guess_kinds(shapes, adapter) if kinds is None else kinds
    peft_lora.check_base(adapter, kinds, shapes)
    merged = replaced(base, adapter, ties)
    for name, module in adapter.modules.items():
        key = f"{name}.weight"
        lora.check_float(key, merged[key])
        with naming(repr(name)):
            merged[key] = merge_weight(merged[key], module, is_transposed(adapter, kinds[name]))
    return merged


def replaced(
    base: Mapping[str, torch.Tensor], adapter: PeftAdapter, ties: Iterable[Collection[str]]
) -> dict[str, torch.Tensor]:
    saved = along_ties(adapter.saved, adapter.config, ties)
    return {name: saved.get(name, tensor).to(tensor.device, tensor.dtype) for name, tensor in base.items()}


def along_ties(
    stored: Mapping[str, torch.Tensor], config: PeftConfig, ties: Iterable[Collection[str]]
) -> dict[str, torch.Tensor]:
    """A module in `modules_to_save` is a copy. Any other saved tensor keeps its ties."""
    copies = {name for name in stored if config.saves(name.rpartition(".")[0])}
    saved = dict(stored)
    for group in ties:
        shared = [name for name in group if name not in copies]
        given = [stored[name] for name in shared if name in stored]
        if not all(torch.equal(given[0], other) for other in given[1:]):
            raise Refusal(f"the tied {', '.join(map(repr, shared))} are saved unequal", "tie_mismatch")
        if given:
            saved |= dict.fromkeys(shared, given[0])
    return saved


def is_transposed(adapter: PeftAdapter, kind: ModuleKind) -> bool:
    return kind != "linear"


def merge_weight(weight: torch.Tensor, module: LoraModule, transposed: bool) -> torch.Tensor:
    """Works in float32 or wider, and rounds once."""
    rows = (weight.T if transposed else weight).to(torch.promote_types(weight.dtype, torch.float32))
    rows = rows + module.scale * (module.b.to(rows) @ module.a.to(rows))
    if module.magnitude is not None:
        rows = rescale(rows, module.magnitude.to(rows))
    return (rows.T if transposed else rows).to(weight.dtype).contiguous()


def rescale(rows: torch.Tensor, magnitude: torch.Tensor) -> torch.Tensor:
    norms = torch.linalg.vector_norm(rows, dim=1)
    if not norms.all():
        raise Refusal("a merged row is zero, so DoRA gives it no direction", "invalid_document")
    scaled: torch.Tensor = (magnitude / norms)[:, None] * rows
    return scaled


def cut(tensor: torch.Tensor, target: Target) -> torch.Tensor:
    piece = tensor[target.box.selector]
    if target.flat_range:
        piece = piece.reshape(-1)[slice(*target.flat_range)]
    # In NumPy, whose copies keep every bit of any dtype.
    padded = to_numpy(torch.zeros(target.padded_shape, dtype=tensor.dtype))
    padded[target.content.selector] = to_numpy(piece)
    return to_torch(padded)


def _adapter(root: Path, document: MergeDocument, inside: Mapping[str, torch.Tensor]) -> PeftAdapter:
    check_file_name(document.adapter)
    folder = root / document.adapter
    if document.adapter_component is None and document.adapter_checkpoint is None:
        return peft_lora.load_peft(folder)
    config = read_config(folder / PEFT_CONFIG_FILE)
    if document.adapter_checkpoint is None:
        with naming(f"component {document.adapter_component!r}"):
            return peft_lora.assemble(config, inside)
    with naming(folder):
        stored = check_manifest(document.adapter_checkpoint)
        tensors = _whole_tensors(folder, document.adapter_checkpoint, stored)
        return peft_lora.assemble(config, _by_fqn(stored, tensors))


def _whole_tensors(
    root: Path, manifest: Manifest, stored: Mapping[str, StoredTensor]
) -> dict[str, torch.Tensor]:
    payloads = load_payloads(read_files(root, manifest.files), stored)
    return {name: whole(tensor, payloads) for name, tensor in stored.items()}


def _by_fqn(
    stored: Mapping[str, StoredTensor], tensors: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    keyed = {tensor.groups[0][0].fqn: tensors[name] for name, tensor in stored.items()}
    if len(keyed) < len(stored):
        raise Refusal("two tensors of the adapter have one fqn", "invalid_document")
    return keyed


def guess_kinds(shapes: Mapping[str, Shape], adapter: PeftAdapter) -> dict[str, ModuleKind]:
    plain: ModuleKind = "conv1d" if adapter.config.fan_in_fan_out else "linear"
    names = [
        key.removesuffix(".weight") for key, s in shapes.items() if key.endswith(".weight") and len(s) == 2
    ]
    return {name: "embedding" if name in adapter.embeddings else plain for name in names}
