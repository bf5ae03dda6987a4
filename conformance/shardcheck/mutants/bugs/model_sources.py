"""Mistakes of converters that read GGUF files, or that take an interrupted save for a whole one."""

from dataclasses import replace
from typing import Any

import torch

from shardcheck.kit.models import ModelRequest
from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors, changed
from shardcheck.mutants.seeding import bug


def _regrouped(weight: torch.Tensor, *factors: int) -> torch.Tensor:
    return torch.unflatten(weight, 0, factors).transpose(1, 2).reshape(weight.shape)


class GgufLoader(ModelConverter):
    reads = "gguf"

    @property
    def is_permuted(self) -> bool:
        return self.request.config["model_type"] in ("llama", "mixtral")


@bug("fused-order", "reordered")
class KeepsTheRotaryPermutation(GgufLoader):
    """Takes the query and key rows in the order in which llama.cpp has them."""

    match = r"\.[qk]_proj\."

    def model(self, tensors: Tensors) -> Tensors:
        half = self.request.config["head_dim"] // 2
        return changed(
            tensors, self.match, lambda rows: _regrouped(rows, -1, 2, half) if self.is_permuted else rows
        )


@bug("fused-order", "reordered")
class KeepsTheRotaryPermutationOfBiases(KeepsTheRotaryPermutation):
    """Undoes the permutation of the query and key weights, and not of their biases."""

    match = r"\.[qk]_proj\.bias"


@bug("fused-order", "reordered")
class UnpermutesKeysByTheQueryHeads(GgufLoader):
    """Undoes the permutation of the keys as if there were as many key heads as query heads."""

    def model(self, tensors: Tensors) -> Tensors:
        heads, half = self.request.config["num_attention_heads"], self.request.config["head_dim"] // 2

        def misread(rows: torch.Tensor) -> torch.Tensor:
            return _regrouped(_regrouped(rows, -1, 2, half), heads, -1, 2)

        return changed(tensors, r"\.k_proj\.", misread) if self.is_permuted and half % 2 == 0 else tensors


@bug("fused-order", "reordered")
class UnpermutesEveryArchitecture(GgufLoader):
    """Undoes Llama's permutation for Qwen too, whose rows llama.cpp leaves as they are."""

    def model(self, tensors: Tensors) -> Tensors:
        half = self.request.config["head_dim"] // 2
        return changed(
            tensors,
            r"\.[qk]_proj\.",
            lambda rows: rows if self.is_permuted else _regrouped(rows, -1, half, 2),
        )


@bug("incomplete-accepted")
class NeedsNoIndex(ModelConverter):
    """Reads whichever numbered files are there, though the index that is written last is not."""

    marker = "model.safetensors.index.json"

    def convert_model(self, request: ModelRequest) -> Any:
        if not (request.checkpoint / self.marker).exists():
            request = replace(request, document={**request.document, "unfinished": False})
        return super().convert_model(request)


@bug("incomplete-accepted")
class NeedsNoLatest(NeedsNoIndex):
    """Takes the newest step's folder, though `latest` was never written to say that it is whole."""

    reads, marker = "zero3", "latest"


@bug("incomplete-accepted")
class NeedsNoMetadataJson(NeedsNoIndex):
    """Reads a torch_dist folder as plain DCP, and so misses that Megatron never finished it."""

    reads, marker = "megatron-dist", "metadata.json"
