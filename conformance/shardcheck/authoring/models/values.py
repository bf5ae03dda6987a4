"""A tiny model's values: finite, fit for a forward pass, and telling where they came from.

No two float32 elements of a model are equal. In 16 bits no two rows are, nor two elements of a vector.
They come from integer arithmetic alone, so that no release of NumPy changes them.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate, pairwise, starmap

import numpy as np

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model, Tensor
from shardcheck.tensors.dtypes import FLOATS, NUMPY, Array

_BITS = 23
_MASK = np.uint32(2**_BITS - 1)


def scrambled(count: int, seed: int = 0, start: int = 0) -> Array:
    """Numbers below 2**23 that look random. Under one seed, no two positions get the same."""
    numbers = np.arange(start, start + count, dtype=np.uint32) + np.uint32(seed * 0x2F0B4D % 2**_BITS)
    # Each step can be undone, so none makes two numbers one.
    for factor in (0x2C1B3D, 0x297A2D, 0x5BD1E9):
        numbers *= np.uint32(factor)
        numbers &= _MASK
        numbers ^= numbers >> np.uint32(11)
    return numbers


def model_values(model: Model, seed: int = 0) -> dict[str, Array]:
    sizes = [math.prod(tensor.shape) for tensor in model.tensors.values()]
    if sum(sizes) > limits.MAX_MODEL_ELEMENTS:
        raise Refusal(f"{sum(sizes)} elements; a tiny model has at most {limits.MAX_MODEL_ELEMENTS}")
    numbers, weights = _first_numbers(sum(sizes).bit_length(), seed)
    spans = starmap(slice, pairwise(accumulate(sizes, initial=0)))
    return {
        name: _values(tensor, numbers[span], weights[span]).reshape(tensor.shape)
        for (name, tensor), span in zip(model.tensors.items(), spans, strict=True)
    }


def underflowing(model: Model, values: Mapping[str, Array]) -> dict[str, Array]:
    """Its bfloat16 matrices, each with an element too small for float16, which holds nearly all others."""
    changed = {
        name: values[name].copy()
        for name, tensor in model.tensors.items()
        if tensor.dtype == "bfloat16" and len(tensor.shape) > 1 and not tensor.coarse
    }
    for matrix in changed.values():
        matrix.flat[:1] = 2.0**-20 + 2.0**-27
    return changed


# Every model takes the start of the same numbers.
@lru_cache(maxsize=8)
def _first_numbers(bits: int, seed: int) -> tuple[Array, Array]:
    """The numbers, and each as a weight between -1/4 and 1/4."""
    numbers = scrambled(min(2**bits, limits.MAX_MODEL_ELEMENTS), seed, start=1)
    return numbers, (numbers.astype(np.float32) + np.float32(0.5) - 2 ** (_BITS - 1)) / 2 ** (_BITS + 1)


def _values(tensor: Tensor, numbers: Array, weights: Array) -> Array:
    dtype = NUMPY[tensor.dtype]
    if tensor.dtype not in FLOATS:
        # Most of them are too long for bfloat16, so that a careless cast shows.
        return (numbers % (2 if tensor.dtype == "bool" else min(np.iinfo(dtype).max, 30_000))).astype(dtype)
    if len(tensor.shape) == 1 and numbers.size and (tensor.coarse or dtype.itemsize < 4):
        return _distinct_in_16_bits(numbers, tensor.norm).astype(dtype)
    wide = 1 + numbers.astype(np.float32) / 2**_BITS if tensor.norm else weights
    if tensor.coarse:
        wide = (wide.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    return wide.astype(dtype)


def _distinct_in_16_bits(numbers: Array, norm: bool) -> Array:
    """A walk through 512 values of bfloat16 from 1/4 to 4 for a norm, or 1,024 from 1/64 to 1/4 in size."""
    steps = numbers[0] + np.arange(numbers.size, dtype=np.uint32) * (numbers[-1] | np.uint32(1))
    bits = 0x3E80 + steps % 512 if norm else 0x3C80 + steps % 512 + (steps & 512) * 64
    return np.asarray((bits << 16).astype(np.uint32).view(np.float32))
