"""The oracle's quantised weights. It draws codes and scales, multiplies them, and only then packs them.

A code and a scale have at most four significant bits each, so every product is exact, even in bfloat16.
"""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from shardcheck.authoring.models.values import scrambled
from shardcheck.corpus.scales import scale_of_each
from shardcheck.models.model import Model
from shardcheck.models.quantisation import Scheme
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.dtypes import NUMPY, Array

_AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def fill(model: Model, kind: str, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    made: dict[str, Array] = {}
    for name, scheme in model.schemes.items():
        tensor, own_seed = model.tensors[name], zlib.crc32(name.encode()) + seed
        draws = scrambled(math.prod(tensor.shape), own_seed).reshape(tensor.shape)
        scales = _scales(scheme, tensor.shape, own_seed)
        made[scheme.scales.name(name)] = scales
        if scheme.kind.startswith("fp8"):
            # Exponents from 2**-3 to 2**4, and either sign.
            made[name] = ((draws & 0xBF) + 0x20).astype(np.uint8).view(NUMPY[scheme.codes.dtype])
            continue
        values, stored = (_fp4 if scheme.kind == "mxfp4" else _int4)(scheme, draws)
        made[name] = (values * scale_of_each(scheme, scales, tensor.shape)).astype(NUMPY[tensor.dtype])
        made |= {companion.name(name): array for companion, array in stored.items()}
    return made


def settle(model: Model, kind: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Packed weights already have their values under their own names."""
    settled = {}
    for name, scheme in model.schemes.items() if kind.startswith("fp8") else ():
        scales = scale_of_each(scheme, arrays[scheme.scales.name(name)], arrays[name].shape)
        settled[name] = (arrays[name].astype(np.float32) * scales).astype(NUMPY[model.tensors[name].dtype])
    return settled


def _scales(scheme: Scheme, weight: Shape, seed: int) -> Array:
    shape = scheme.scales.shape(weight)
    if scheme.kind == "mxfp4":
        return np.asarray(scrambled(math.prod(shape), seed + 1) % 4 + 119, np.uint8).reshape(shape)
    # A walk through 31 values, so that no block has a neighbour's scale.
    steps = (seed + (seed // 31 % 30 + 1) * np.arange(math.prod(shape))) % 31
    return np.asarray(
        np.ldexp(8 + steps % 8, steps // 8 - 13).astype(NUMPY[scheme.scales.dtype]).reshape(shape)
    )


def _fp4(scheme: Scheme, draws: Array) -> tuple[Array, dict[Companion, Array]]:
    # Libraries differ on the sign of -0.
    codes = np.where(draws % 16 == 8, 9, draws % 16).astype(np.uint8)
    pairs = codes.swapaxes(1, 2).reshape(*scheme.codes.shape(draws.shape), 2)
    return _E2M1[codes], {scheme.codes: pairs[..., 0] | pairs[..., 1] << 4}


def _int4(scheme: Scheme, draws: Array) -> tuple[Array, dict[Companion, Array]]:
    codes, group = draws % 16, scheme.scales.ratio(1)
    # Engines take only symmetric GPTQ.
    zeros = np.full_like(draws[:, ::group], 8) if scheme.kind == "gptq" else draws[:, ::group] // 16 % 16
    values = codes.astype(np.float32) - np.repeat(zeros, group, axis=1).astype(np.float32)
    if scheme.kind == "gptq":
        stored = _packed(codes).T, _packed(zeros.T - 1), np.arange(draws.shape[1], dtype=np.int32) // group
    elif scheme.kind == "awq":
        return values, _of(scheme, _packed(codes.T, _AWQ_ORDER), _packed(zeros.T, _AWQ_ORDER))
    else:
        stored = _packed(codes), _packed(zeros.T).T, np.array(draws.shape, np.int64)
    return values, _of(scheme, *stored)


def _of(scheme: Scheme, *arrays: Array) -> dict[Companion, Array]:
    companions = [companion for companion in scheme.companions if companion != scheme.scales]
    return dict(zip(companions, map(np.ascontiguousarray, arrays), strict=True))


def _packed(codes: Array, order: tuple[int, ...] = tuple(range(8))) -> Array:
    """Eight columns to a word. `order` gives the column of each nibble, the lowest first."""
    words = np.zeros((len(codes), codes.shape[1] // 8), np.uint32)
    for nibble, column in enumerate(order):
        words |= codes[:, column::8] << np.uint32(4 * nibble)
    return words.view(np.int32)
