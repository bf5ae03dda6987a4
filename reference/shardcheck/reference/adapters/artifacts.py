"""One artifact: a safetensors file that carries its own manifest."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.models.adapter_requests import ArtifactSizes
from shardcheck.reference.adapters import lora
from shardcheck.reference.adapters.artifact_manifest import ArtifactManifest, TensorEntry, read_manifest
from shardcheck.reference.adapters.files import FileIdentity, FrozenTensors, read_file
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array

REAL_SIZES = ArtifactSizes()
EMBEDDING_TENSORS = ("weight", "frozen_initializer")


@dataclass(frozen=True, eq=False)
class Artifact:
    """Immutable: each look-up in `tensors` gives a copy."""

    manifest: ArtifactManifest
    tensors: Mapping[str, torch.Tensor]
    identity: FileIdentity


def load_artifact(path: Path | str, sizes: ArtifactSizes = REAL_SIZES) -> Artifact:
    """An artifact of either type; `manifest.artifact_type` says which."""
    with naming(path):
        data, identity = read_file(Path(path))
        arrays = tensorfile.decode(data, path)
        manifest = read_manifest(tensorfile.metadata(data))
        check_listed(manifest, arrays)
        for name in sorted(arrays.keys() & manifest.tensors.keys()):
            with naming(repr(name)):
                check_entry_shape(manifest.tensors[name], arrays[name])
                check_entry_dtype(manifest.tensors[name], arrays[name])
                check_entry_hash(manifest.tensors[name], arrays[name])
                check_bfloat16(arrays[name])
        tensors = FrozenTensors(arrays)
        (check_embedding if manifest.artifact_type == "embedding" else check_layers)(tensors, sizes)
        return Artifact(manifest, tensors, identity)


def layer_keys(sizes: ArtifactSizes) -> dict[str, tuple[str, str]]:
    """For each module of an adapter, the keys of its A and B."""
    names = (f"layer_{layer}__mlp__down_proj" for layer in range(sizes.layers))
    return {name: (f"{name}.down.weight", f"{name}.up.weight") for name in names}


def check_listed(manifest: ArtifactManifest, stored: Collection[str]) -> None:
    check_names(stored, manifest.tensors, "the manifest")


def check_entry_shape(entry: TensorEntry, array: Array) -> None:
    if array.shape != entry.shape:
        shapes = f"{list(array.shape)}, but the manifest says {list(entry.shape)}"
        raise Refusal(f"has shape {shapes}", "shape_mismatch")


def check_entry_dtype(entry: TensorEntry, array: Array) -> None:
    if array.dtype.name != entry.dtype:
        raise Refusal(f"is {array.dtype.name}, but the manifest says {entry.dtype!r}", "dtype_mismatch")


def check_entry_hash(entry: TensorEntry, array: Array) -> None:
    if hashlib.sha256(array.tobytes()).hexdigest() != entry.sha256:
        raise Refusal("does not have the sha256 that the manifest gives", "digest_mismatch")


def check_bfloat16(array: Array) -> None:
    if array.dtype.name != "bfloat16":
        raise Refusal(f"is {array.dtype.name}, not bfloat16", "dtype_mismatch")


def check_embedding(tensors: Mapping[str, torch.Tensor], sizes: ArtifactSizes) -> None:
    check_names(tensors, EMBEDDING_TENSORS, "an embedding")
    wanted = [sizes.virtual_tokens, sizes.hidden_size]
    for name, tensor in tensors.items():
        if list(tensor.shape) != wanted:
            raise Refusal(f"{name!r} has shape {list(tensor.shape)}, not {wanted}", "shape_mismatch")


def check_layers(tensors: Mapping[str, torch.Tensor], sizes: ArtifactSizes) -> None:
    modules = layer_keys(sizes)
    check_names(
        tensors, [key for keys in modules.values() for key in keys], f"a {sizes.layers}-layer adapter"
    )
    for name, keys in modules.items():
        lora.check_rank(name, *lora.pair_of(tensors, *keys), sizes.rank)


def check_names(stored: Collection[str], wanted: Collection[str], authority: str) -> None:
    if missing := {*wanted} - {*stored}:
        raise Refusal(f"lacks the tensor {min(missing)!r}, which {authority} has", "missing_tensor")
    if extra := {*stored} - {*wanted}:
        raise Refusal(f"holds the tensor {min(extra)!r}, which {authority} does not have", "missing_tensor")
