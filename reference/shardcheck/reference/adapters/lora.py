"""What the three containers have in common."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from shardcheck.contract.errors import Refusal

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass(frozen=True, eq=False)
class LoraModule:
    """`a` is [rank, in] and `b` is [out, rank], as stored; only GGUF's `token_embd` has `a` transposed."""

    a: torch.Tensor
    b: torch.Tensor
    scale: float
    # DoRA's length for each output row.
    magnitude: torch.Tensor | None = None

    @property
    def rank(self) -> int:
        return self.b.shape[1]


@dataclass(frozen=True, eq=False)
class LoraAdapter:
    modules: Mapping[str, LoraModule]


def pair_of(tensors: Mapping[str, torch.Tensor], a_key: str, b_key: str) -> tuple[torch.Tensor, torch.Tensor]:
    for key in (a_key, b_key):
        if key not in tensors:
            raise Refusal(f"{key!r} is missing, and half a pair is of no use", "missing_tensor")
    a, b = tensors[a_key], tensors[b_key]
    for key, tensor in ((a_key, a), (b_key, b)):
        check_matrix(key, tensor)
        check_float(key, tensor)
    return a, b


def check_matrix(key: str, tensor: torch.Tensor) -> None:
    if tensor.ndim != 2 or not tensor.numel():
        hint = "; was it saved without gathering its shards?" if tensor.ndim < 3 else ""
        raise Refusal(f"{key!r} has shape {list(tensor.shape)}, not a matrix's{hint}", "shape_mismatch")


def check_float(key: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in _FLOATS:
        raise Refusal(f"{key!r} is {tensor.dtype}, not a float of 16 bits or more", "dtype_mismatch")


def check_rank(name: str, a: torch.Tensor, b: torch.Tensor, rank: int) -> None:
    if not a.shape[0] == b.shape[1] == rank:
        ranks = f"A has rank {a.shape[0]} and B has rank {b.shape[1]}, but both must have {rank}"
        raise Refusal(f"{name!r}: {ranks}", "shape_mismatch")


def check_fit(name: str, a: torch.Tensor, b: torch.Tensor, out_in: tuple[int, ...]) -> None:
    if (b.shape[0], a.shape[1]) != out_in:
        sizes = f"{[b.shape[0], a.shape[1]]}, but the base's is {list(out_in)}"
        raise Refusal(f"{name!r}: the adapter's [out, in] is {sizes}", "shape_mismatch")
