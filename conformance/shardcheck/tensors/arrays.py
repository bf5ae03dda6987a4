"""Moving tensors between libraries with every bit intact."""

from typing import TYPE_CHECKING

import numpy as np

from shardcheck.tensors.dtypes import NUMPY, Array, dtype_of

if TYPE_CHECKING:
    import torch


def to_numpy(tensor: object) -> Array:
    """A NumPy array of a torch, NumPy or DLPack tensor, on any device and with any strides."""
    if isinstance(tensor, np.ndarray | np.generic):
        array = np.asarray(tensor)
        return array.astype(_numpy_dtype(dtype_of(array)), copy=False)
    if not hasattr(tensor, "__dlpack__") and type(tensor).__name__ != "PyCapsule":
        raise TypeError(f"expected a torch, NumPy or DLPack tensor, not {type(tensor).__name__}")
    import torch

    value = tensor if isinstance(tensor, torch.Tensor) else torch.utils.dlpack.from_dlpack(tensor)
    dtype = _numpy_dtype(str(value.dtype).removeprefix("torch."))
    if type(value) is torch.Tensor and dtype.isbuiltin == 1 and value.is_cpu and not value.is_nested:
        return np.array(value.numpy(force=True), order="C")
    value = value.detach()
    if dtype.names:
        # Older versions of torch cannot copy 4-bit floats.
        value = value.view(torch.uint8)
    # A fresh buffer has plain strides and no lazy conjugate or negative flag.
    dense = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(value)
    if not dense.numel():
        return np.empty(tuple(value.shape), dtype)
    return dense.reshape(-1).view(torch.uint8).numpy().view(dtype).reshape(tuple(value.shape))


def to_torch(array: Array) -> "torch.Tensor":
    """A contiguous copy."""
    import torch

    dtype = getattr(torch, name := dtype_of(array))
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(np.array(array, _numpy_dtype(name), order="C"))
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape)


def _numpy_dtype(name: str) -> np.dtype[np.generic]:
    if name not in NUMPY:
        raise TypeError(f"dtype {name} is not one of {', '.join(NUMPY)}")
    return NUMPY[name]
