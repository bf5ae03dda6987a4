"""The dtypes of the specification, and how NumPy and safetensors spell them."""

from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

DType = Literal[
    "bool",
    "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64",
    "float8_e4m3fn", "float8_e5m2",
    "complex64",
]  # fmt: skip

SAFETENSORS_NAMES = {
    "bool": "BOOL",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
    "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64",
    "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
    "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
}  # fmt: skip
FROM_SAFETENSORS = {spelling: name for name, spelling in SAFETENSORS_NAMES.items()}

NUMPY: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(ml_dtypes, name, name)) for name in SAFETENSORS_NAMES
}
FLOATS = tuple(name for name in NUMPY if "float" in name)


def itemsize(dtype: str) -> int:
    return NUMPY[dtype].itemsize
