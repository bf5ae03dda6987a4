"""The dtypes of the specification: their sizes, and how NumPy and safetensors spell them."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

DType = Literal[
    "bool",
    "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64",
    "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu",
    "float4_e2m1fn_x2",
    "complex64",
]  # fmt: skip

_TABLE = {
    "bool": (8, "BOOL"),
    "int8": (8, "I8"), "int16": (16, "I16"), "int32": (32, "I32"), "int64": (64, "I64"),
    "uint8": (8, "U8"), "uint16": (16, "U16"), "uint32": (32, "U32"), "uint64": (64, "U64"),
    "float16": (16, "F16"), "bfloat16": (16, "BF16"), "float32": (32, "F32"), "float64": (64, "F64"),
    "float8_e4m3fn": (8, "F8_E4M3"), "float8_e5m2": (8, "F8_E5M2"),
    "float8_e4m3fnuz": (8, "F8_E4M3FNUZ"), "float8_e5m2fnuz": (8, "F8_E5M2FNUZ"),
    "float8_e8m0fnu": (8, "F8_E8M0"), "float4_e2m1fn_x2": (8, "F4"),
    "complex64": (64, "C64"),
}  # fmt: skip
BITS = {name: bits for name, (bits, _) in _TABLE.items()}
SAFETENSORS_NAMES = {name: spelling for name, (_, spelling) in _TABLE.items()}
FROM_SAFETENSORS = {spelling: name for name, spelling in SAFETENSORS_NAMES.items()}
# As in torch, an element of this is a byte: two 4-bit values along the last axis, the low bits first.
FLOAT4_PAIR = "float4_e2m1fn_x2"
# Only a power of two: no sign and no zero.
EXPONENT = "float8_e8m0fnu"
# Those that any number can be rounded to.
FLOATS = tuple(name for name in BITS if "float" in name and name not in (FLOAT4_PAIR, EXPONENT))


def itemsize(dtype: str) -> int:
    return BITS[dtype] // 8


def dtype_of(array: Array) -> str:
    """Its name for us. NumPy has no pair of 4-bit floats, so that is a record with one field of its name."""
    return _name(array.dtype)


# NumPy works a name out afresh each time, in Python.
@cache
def _name(dtype: np.dtype[Any]) -> str:
    return FLOAT4_PAIR if dtype.names == (FLOAT4_PAIR,) else dtype.name


def finfo(dtype: np.dtype[Any]) -> np.finfo[Any]:
    """Of any float. NumPy's own do not wait for ml_dtypes to be imported."""
    if issubclass(dtype.type, np.inexact):
        return np.finfo(dtype)
    import ml_dtypes

    info: np.finfo[Any] = ml_dtypes.finfo(dtype)
    return info


class _NumpyDtypes(Mapping[str, np.dtype[Any]]):
    """ml_dtypes can take seconds to import, so that waits until one of its dtypes is looked up."""

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in BITS:
            raise KeyError(name)
        return _numpy_dtype(name)

    def __contains__(self, name: object) -> bool:
        return name in BITS

    def __iter__(self) -> Iterator[str]:
        return iter(BITS)

    def __len__(self) -> int:
        return len(BITS)


@cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    if name == FLOAT4_PAIR:
        return np.dtype([(name, np.uint8)])
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


NUMPY = _NumpyDtypes()
