"""What some kinds of LoRA do besides adding B x A: train a bias or some tokens, or first alter the base."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.models.adapter_requests import PEFT_PREFIX
from shardcheck.reference.adapters import lora

_BIAS, _TOKENS = ".lora_B.bias", ".token_adapter.trainable_tokens_delta"
_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
# These alter the base by data or by chance, so no one can do it again.
_UNREPEATABLE = ("pissa_niter_", "corda", "loftq", "lora_ga", "astra")


@dataclass(frozen=True, eq=False)
class Variants:
    # By module: what is added to its bias, once scaled.
    biases: dict[str, torch.Tensor] = field(default_factory=dict)
    # By the name of an embedding's weight: some rows, and what they become.
    tokens: dict[str, tuple[list[int], torch.Tensor]] = field(default_factory=dict)
    # "pissa" or "olora", by which PEFT takes the adapter's first value out of the base whenever it loads it.
    start: str | None = None


def taken_apart(
    document: Any, stored: Mapping[str, torch.Tensor]
) -> tuple[Any, dict[str, torch.Tensor], Variants]:
    """The config and the tensors of a plain LoRA, and the rest. Raises `Refusal` or `Unsupported`."""
    if not isinstance(document, dict):
        return document, dict(stored), Variants()
    start = str(document.get("init_lora_weights")).lower()
    if start.startswith(_UNREPEATABLE):
        hint = "save it with path_initial_model_for_weight_conversion, which makes it a plain LoRA"
        raise Unsupported(
            f"init_lora_weights = {start!r} alters the base in a way that was not saved; {hint}"
        )
    found, rest = Variants(start=start if start in ("pissa", "olora") else None), {}
    indices = document.get("trainable_token_indices")
    for key, tensor in stored.items():
        name = key.removeprefix(PEFT_PREFIX)
        if name.endswith(_BIAS) and document.get("lora_bias"):
            lora.check_float(key, tensor)
            found.biases[name.removesuffix(_BIAS)] = tensor
        elif name.endswith(_TOKENS) and indices:
            module = name.removesuffix(_TOKENS)
            found.tokens[f"{module}.weight"] = _rows(indices, module, tensor), tensor
        # With save_embedding_layers, PEFT stores both forms of a saved module again, and loads neither.
        elif not _COPY.search(key) or _COPY.sub(".", key) not in stored:
            rest[key.replace(".token_adapter.", ".")] = tensor
    if indices and not found.tokens:
        raise Refusal("trainable_token_indices promises tokens, and none are stored", "missing_tensor")
    plain = {"lora_bias": False, "trainable_token_indices": None}
    return document | plain | ({"init_lora_weights": True} if found.start else {}), rest, found


def residual(weight: torch.Tensor, start: str, rank: int, scale: float) -> torch.Tensor:
    """What is left of a float32 matrix of [out, in], to which the adapter is added."""
    if start == "olora":
        q, r = torch.linalg.qr(weight)
        taken: torch.Tensor = scale * q[:, :rank] @ r[:rank]
    else:
        u, sizes, v = torch.linalg.svd(weight, full_matrices=False)
        taken = u[:, :rank] * sizes[:rank] @ v[:rank]
    return weight - taken


def _rows(indices: object, module: str, values: torch.Tensor) -> list[int]:
    if isinstance(indices, dict):
        named = [rows for name, rows in indices.items() if module.endswith(name)]
        # A tied head has the embedding's.
        indices = (named or [*indices.values()])[0]
    lora.check_matrix(module + _TOKENS, values)
    if not isinstance(indices, list) or {*map(type, indices)} != {int} or len(indices) != len(values):
        raise Refusal(
            f"trainable_token_indices does not list the {len(values)} rows of {module}", "shape_mismatch"
        )
    return indices
