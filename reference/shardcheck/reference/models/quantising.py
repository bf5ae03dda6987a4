"""Quantising a whole model, by rounding each weight to the nearest code of a symmetric grid."""

import torch

from shardcheck.contract.errors import Unsupported
from shardcheck.models.model import Model
from shardcheck.models.quantisation import Scheme
from shardcheck.reference.models.assembly import Assembly
from shardcheck.tensors.companions import Companion


def quantise(model: Model, assembly: Assembly) -> dict[str, torch.Tensor]:
    """`model` has the schemes, and `assembly` the plain weights."""
    return {
        companion.name(name): tensor.reshape(companion.shape(model.tensors[name].shape))
        for name, scheme in model.schemes.items()
        for companion, tensor in _stored(scheme, assembly.whole(name).float()).items()
    }


def _stored(scheme: Scheme, weight: torch.Tensor) -> dict[Companion, torch.Tensor]:
    if scheme.layout == "experts":
        raise Unsupported("the reference does not quantise to MXFP4")
    (height, width), (rows, columns) = scheme.block, weight.shape
    peaks = torch.max_pool2d(weight.abs()[None], scheme.block, ceil_mode=True)[0]
    largest = 448 if scheme.bits == 8 else 7.5
    scales = (peaks.clamp(min=2**-20) / largest).to(getattr(torch, scheme.scales.dtype))
    steps = weight / scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :columns]
    if scheme.bits == 8:
        return {scheme.codes: steps.clamp(-448, 448).to(torch.float8_e4m3fn), scheme.scales: scales}
    codes, zeros = steps.round().clamp(-8, 7) + 8, torch.full(scales.shape, 8 - scheme.zero_bias)
    if scheme.layout == "gptq":
        stored = [_packed(codes).T, scales.T, _packed(zeros.T), torch.arange(columns) // width]
    elif scheme.layout == "awq":
        stored = [_packed(codes.T, (0, 2, 4, 6, 1, 3, 5, 7)), scales.T, _packed(zeros.T)]
    else:
        stored = [_packed(codes), scales, _packed(zeros.T).T, torch.tensor(weight.shape)]
    return dict(zip(scheme.companions, stored, strict=True))


def _packed(codes: torch.Tensor, order: tuple[int, ...] = tuple(range(8))) -> torch.Tensor:
    """Eight columns to a word. `order` gives the column of each nibble, the lowest first."""
    return torch.sum(codes.long().unflatten(1, (-1, 8))[..., order] << 4 * torch.arange(8), 2).int()
