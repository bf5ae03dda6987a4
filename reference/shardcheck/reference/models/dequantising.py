"""From a quantised weight's stored tensors to its values."""

from collections.abc import Callable

import torch

from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.models.quantisation import Scheme
from shardcheck.reference.models.assembly import Assembly
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Companion

# The nibble of a word that holds each of its eight elements.
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)
_FP4_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def settle(model: Model, kind: str, assembly: Assembly) -> dict[str, torch.Tensor]:
    def weight(name: str) -> torch.Tensor:
        tensor = model.tensors[name]
        values = dequantise(model.schemes[name], tensor.shape, lambda part: assembly.whole(part.name(name)))
        return values.to(getattr(torch, tensor.dtype))

    return {name: weight(name) for name in model.schemes}


def dequantise(scheme: Scheme, shape: Shape, stored: Callable[[Companion], torch.Tensor]) -> torch.Tensor:
    """As float32. `stored` gives each of the weight's tensors."""
    codes, scales, group = stored(scheme.codes), stored(scheme.scales).float(), scheme.scales.ratio(1)
    if scheme.kind == "fp8-tensor":
        return codes.float() * scales.reshape(())
    if scheme.kind == "mxfp4":
        nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()
        values = torch.tensor([*_FP4_SIZES, *(-size for size in _FP4_SIZES)])[nibbles]
        return (values * torch.exp2(scales - 127)[..., None]).flatten(-2).mT
    rows, columns = torch.arange(shape[0]), torch.arange(shape[1])
    if scheme.kind == "fp8-block":
        return codes.float() * scales[rows // scheme.scales.ratio(0)][:, columns // group]
    groups = columns // group
    zeros = stored(scheme.zero_points) if scheme.zero_points else None
    if scheme.kind == "pack-quantized":
        points = 8 if zeros is None else _unpacked(zeros.T, shape[0]).T[:, groups]
        return (_unpacked(codes, shape[1]) - points) * scales[:, groups]
    if zeros is None:
        raise Refusal(f"{scheme.kind} needs zero points", "missing_tensor")
    if scheme.kind == "awq":
        codes, zeros = (_unpacked(words, shape[0], _AWQ_NIBBLES) for words in (codes, zeros))
        return ((codes - zeros[groups]) * scales[groups]).T
    if scheme.record and scheme.record.shapes_value:
        groups = stored(scheme.record).long()
    # GPTQ stores each zero point less one, in four bits.
    points = (_unpacked(zeros, shape[0]) + 1) & 15
    return (_unpacked(codes.T, shape[1]) - points[groups].T) * scales[groups].T


def _unpacked(words: torch.Tensor, count: int, nibbles: tuple[int, ...] = tuple(range(8))) -> torch.Tensor:
    """Along the last axis."""
    return (words[..., None] >> 4 * torch.tensor(nibbles, dtype=torch.int32) & 15).flatten(-2)[..., :count]
