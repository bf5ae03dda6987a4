"""The schemes of transformers' own `fp8` and `mxfp4`."""

from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.target import FP4, FP8, Target
from shardcheck.tensors.companions import Companion, Tied
from shardcheck.tensors.dtypes import EXPONENT


def fp8_scheme(config: Config, weight: Target) -> Scheme:
    codes = Companion.like(weight.shape, "{name}", FP8)
    if not config.get("weight_block_size"):
        scale = weight.single("{name}_scale", "float32")
        return Scheme("fp8-tensor", codes, scale, numbers=FP8, block=weight.block(-1, -1))
    block, found = weight.block(*config["weight_block_size"]), weight.find("{name}_scale_inv")
    dtype = EXPONENT if found and found.dtype == EXPONENT else "float32"
    return Scheme("fp8-block", codes, weight.grid("{name}_scale_inv", dtype, block), numbers=FP8, block=block)


def mxfp4_scheme(config: Config, weight: Target) -> Scheme:
    """The weight is a stack of experts, each [inputs, outputs]. Its blocks are the other way round."""
    blocks = Tied(0), Tied(2), Tied(1, 32)
    codes, scales = (
        Companion("{name}_blocks", "uint8", (*blocks, 16)),
        Companion("{name}_scales", "uint8", blocks),
    )
    return Scheme("mxfp4", codes, scales, numbers=FP4, bits=4, block=(1, 32), layout="experts", turned=True)
