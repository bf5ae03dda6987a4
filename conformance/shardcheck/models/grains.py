"""How much noise each kind of quantisation adds to a weight."""

from shardcheck.compare.noise import Grain
from shardcheck.contract.errors import Refusal
from shardcheck.models.quantisation import Scheme
from shardcheck.models.schemes.target import FP4, FP6, FP8

# Quantisers divide by the scale, and store it, in bfloat16.
_HALF = 2**-9
# The least step of a scale in float16.
_LEAST = 2**-24


def _uniform(steps: float) -> float:
    """The noise, as a share of the peak, of a grid that takes so many steps from zero to the peak."""
    return 1 / (steps * 12**0.5)


_NUMBERS = {
    FP8: Grain((1, 1), of_element=0.027, of_matrix=2**-18),
    FP6: Grain((1, 1), _uniform(45), 0.025),
    FP4: Grain((1, 1), _uniform(12), 0.085, of_matrix=2**-20),
    "nf4": Grain((1, 1), _uniform(9), 0.04, of_matrix=2**-13),
    "fp4": Grain((1, 1), _uniform(9), 0.09, of_matrix=2**-13),
}
# For each of GGML's types, the length of a group and the steps to its peak.
_GGML = {
    **{
        "Q8_0": (32, 127),
        "Q6_K": (16, 31),
        "Q5_K": (32, 16),
        "Q4_K": (32, 8),
        "Q3_K": (16, 3.8),
        "Q2_K": (16, 1.9),
    },
    **{
        "Q5_0": (32, 15.5),
        "Q5_1": (32, 16),
        "Q4_0": (32, 7.7),
        "Q4_1": (32, 8),
        "IQ4_NL": (32, 8),
        "IQ4_XS": (32, 8),
    },
    **{"IQ3_S": (32, 3.7), "IQ3_XXS": (32, 3), "IQ2_S": (32, 2.3), "IQ2_XS": (32, 2), "IQ2_XXS": (32, 1.7)},
    **{"IQ1_M": (32, 1.4), "IQ1_S": (32, 1.3), "TQ1_0": (256, 1), "TQ2_0": (256, 1)},
}


def grain_of(scheme: Scheme) -> Grain:
    """Raises `Refusal` for a type that gguf-py cannot dequantise."""
    if scheme.layout == "ggml":
        return _of_ggml(scheme.kind)
    # These two only round. The formats of the others are also written by GPTQ.
    is_compensated = not scheme.kind.startswith(("bnb", "torchao"))
    steps = 2 ** (scheme.bits - 1) - 0.5
    grain = _NUMBERS.get(scheme.numbers) or Grain((1, 1), _uniform(steps), _HALF, least=_LEAST * steps)
    # With double quantisation, a small scale may be off by a seventh of the mean one.
    if scheme.layout == "bitsandbytes" and scheme.scales.dtype == "uint8":
        grain = grain._replace(of_mean=0.014)
    return grain._replace(
        block=scheme.block, slack=4 if is_compensated else 1.5, is_compensated=is_compensated
    )


def grain_of_cast(dtype: str, columns: int) -> Grain:
    return Grain((1, columns), of_element=2**-10 if dtype == "float16" else 2**-8, least=_LEAST)


def _of_ggml(kind: str) -> Grain:
    if kind in ("MXFP4", "NVFP4"):
        return _NUMBERS[FP4]._replace(
            block=(1, 32 if kind == "MXFP4" else 16), least=2**-12 * (kind == "NVFP4")
        )
    if kind not in _GGML:
        raise Refusal(
            f"{kind} cannot be dequantised; the types that can are {', '.join(_GGML)}, MXFP4 and NVFP4"
        )
    length, steps = _GGML[kind]
    # Where 256 elements share a float16, each group's scale is a multiple of that.
    least = _LEAST * steps * (1 if kind.endswith(("_0", "_1")) else 2**5)
    return Grain((1, length), _uniform(steps), 2**-11, least=least, is_searched=kind != "Q8_0")
