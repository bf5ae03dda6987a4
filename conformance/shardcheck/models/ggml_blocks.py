"""The values of GGML's blocks. gguf-py gives them, except for the commonest types, where it is too slow."""

import numpy as np

from shardcheck.tensors.dtypes import Array


def ggml_values(rows: Array, kind: str) -> Array:
    """From rows of bytes to rows of float32."""
    import gguf

    if kind not in _OWN:
        return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType[kind]))
    blocks = rows.reshape(-1, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][1])
    return _OWN[kind](blocks).reshape(len(rows), -1)


def _q8_0(blocks: Array) -> Array:
    return _scaled(_runs(blocks[:, 2:], 32).view(np.int8), _half(blocks, 0))


def _q4_0(blocks: Array) -> Array:
    codes = _nibbles(blocks[:, 2:], 16)
    codes -= 8
    return _scaled(codes, _half(blocks, 0))


def _q4_k(blocks: Array) -> Array:
    from gguf.quants import Q4_K

    scales, minima = Q4_K.get_scale_min(blocks[:, 4:16])
    values = _scaled(_nibbles(blocks[:, 16:], 32), _half(blocks, 0) * scales)
    values -= (_half(blocks, 2) * minima).reshape(-1, 1)
    return values


def _half(blocks: Array, start: int) -> Array:
    return blocks[:, start : start + 2].view(np.float16).astype(np.float32)


def _runs(data: Array, length: int) -> Array:
    """A contiguous copy. NumPy moves a run much faster as one element than byte by byte."""
    return np.ascontiguousarray(data.view(f"V{length}")).view(np.uint8).reshape(-1, length)


def _nibbles(data: Array, length: int) -> Array:
    """Of each run of bytes, the low nibbles and then the high ones."""
    runs = _runs(data, length)
    return np.hstack([each.view(f"V{length}") for each in (runs & 15, runs >> 4)]).view(np.int8)


def _scaled(codes: Array, scales: Array) -> Array:
    values = codes.astype(np.float32).reshape(scales.size, -1)
    values *= scales.reshape(-1, 1)
    return values


_OWN = {"Q8_0": _q8_0, "Q4_0": _q4_0, "Q4_K": _q4_k}
