"""Mistakes of converters that dequantise."""

import torch

from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors, changed
from shardcheck.mutants.seeding import bug


class Dequantiser(ModelConverter):
    """Misreads the stored tensors in whose names `match` is found."""

    match: str

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        return [changed(ranks[0], self.match, self.misread)]

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor


def _nibbles_moved(words: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    moved = torch.zeros_like(words)
    for to, nibble in enumerate(order):
        moved |= (words >> 4 * nibble & 15) << 4 * to
    return moved


@bug("block-quantised", "scales_dropped")
class CastsFp8WithoutScales(Dequantiser):
    """Casts each FP8 weight to the model's dtype, and leaves its scales behind."""

    reads, match = "hf:quant=fp8-block", "scale_inv$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.ones_like(tensor)


@bug("block-quantised", "scales_dropped")
class IgnoresTheOneScale(CastsFp8WithoutScales):
    """Looks only for block scales, and takes a weight that has one scale for unscaled."""

    reads, match = "hf:quant=fp8-tensor", "weight_scale$"


@bug("block-quantised", "scales_inverted")
class DividesByScaleInv(Dequantiser):
    """Believes the name `weight_scale_inv`."""

    reads, match = "hf:quant=fp8-block", "scale_inv$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return 1 / tensor


@bug("block-quantised", "scales_misplaced")
class TransposesSquareScales(Dequantiser):
    """Tells which way round a grid of scales is by its shape, and guesses wrong if it is square."""

    reads, match = "hf:quant=fp8-block", "scale_inv$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.T if tensor.shape[0] == tensor.shape[1] else tensor


@bug("block-quantised", "scales_misplaced")
class TakesTheBlockSizeFromShapes(ModelConverter):
    """Divides a weight's shape by its scales' to get the block size, which a short last block makes wrong."""

    reads = "hf:quant=fp8-block"

    def model(self, tensors: Tensors) -> Tensors:
        for name in self.conversion.source.model.schemes:
            codes, scales = self.held[0][name], self.held[0][f"{name}_scale_inv"]
            for axis, size in enumerate(codes.shape):
                scales = scales.index_select(axis, torch.arange(size) * scales.shape[axis] // size)
            tensors[name] = codes.float() * scales
        return tensors


@bug("block-quantised", "packing_misread")
class ReadsAwqInPlainOrder(Dequantiser):
    """Takes nibble j of an AWQ word for element j."""

    reads, match = "hf:quant=awq", r"\.q(weight|zeros)$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return _nibbles_moved(tensor, (0, 2, 4, 6, 1, 3, 5, 7))


@bug("block-quantised", "packing_misread")
class ReadsAwqZerosInPlainOrder(ReadsAwqInPlainOrder):
    """Undoes AWQ's order in the weights, but not in the zero points."""

    match = r"\.qzeros$"


@bug("block-quantised", "packing_misread")
class TakesGptqZerosAsStored(Dequantiser):
    """Does not add 1 to GPTQ's stored zero points."""

    reads, match = "hf:quant=gptq", r"\.qzeros$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor - 0x11111111


@bug("block-quantised", "packing_misread")
class ReadsTheHighNibbleFirst(Dequantiser):
    """Unpacks each word from its top."""

    reads, match = "hf:quant=pack-quantized", "weight_packed$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return _nibbles_moved(tensor, tuple(reversed(range(8))))


@bug("block-quantised", "packing_misread")
class TakesEveryWeightForSymmetric(Dequantiser):
    """Ignores `weight_zero_point`."""

    reads, match = "hf:quant=pack-quantized", "zero_point$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.full_like(tensor, 0x88888888 - 2**32)


@bug("block-quantised", "packing_misread")
class SwapsMxfp4Nibbles(Dequantiser):
    """Takes the high nibble of each byte for the first value."""

    reads, match = "hf:quant=mxfp4", "_blocks$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor << 4 | tensor >> 4


@bug("block-quantised", "scale")
class BiasesMxfp4ExponentsBy128(Dequantiser):
    """Takes 128 from each scale's byte, where the bias is 127."""

    reads, match = "hf:quant=mxfp4", "_scales$"

    def misread(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor - 1
