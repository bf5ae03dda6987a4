"""Small GGUF files, whole and in memory, through the `gguf` package."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from shardcheck.contract.errors import Refusal
from shardcheck.tensors.dtypes import NUMPY, Array

_BF16 = gguf.GGMLQuantizationType.BF16


class GgufContents(NamedTuple):
    # Numbers are NumPy scalars, which keep their stored type.
    metadata: dict[str, Any]
    # Shapes are NumPy's: `ne` reversed. A quantised tensor comes as float32.
    tensors: dict[str, Array]


def encode(metadata: Mapping[str, Any], tensors: Mapping[str, Array]) -> bytes:
    """A Python float is stored as FLOAT32 and an int as UINT32. Tensors keep their order."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.gguf")
        writer = gguf.GGUFWriter(path, "")
        # The architecture, if any, comes with the rest of the metadata.
        writer.kv_data[0].clear()
        for key, stored in metadata.items():
            value = stored.item() if isinstance(stored, np.generic) else stored
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        for name, array in tensors.items():
            raw_dtype = _BF16 if array.dtype.name == "bfloat16" else None
            writer.add_tensor(name, np.ascontiguousarray(array), raw_dtype=raw_dtype)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()


def decode(data: bytes, name: str = "GGUF file") -> GgufContents:
    """Raises a `corrupt_file` refusal that starts with `name`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.gguf")
        path.write_bytes(data)
        return read(path, name)


def read(path: Path, name: str | None = None, dequantises: bool = True) -> GgufContents:
    """Unless it `dequantises`, a quantised tensor comes as its bytes."""
    try:
        with np.errstate(over="raise"):
            reader = _BoundedReader(path)
        if reader.endianess != gguf.GGUFEndian.LITTLE:
            raise ValueError("it is big-endian")
        fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
        return GgufContents(
            {key: _value(field) for key, field in fields.items()},
            {tensor.name: _array(tensor, dequantises) for tensor in reader.tensors},
        )
    except (ValueError, LookupError, ArithmeticError, RuntimeError) as error:
        raise Refusal(f"{name or path} is not a whole GGUF file: {error}", "corrupt_file") from error


class _BoundedReader(gguf.GGUFReader):
    """The package's reader takes a short read for an empty one, and may then loop on a damaged count."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        end = int(offset) + np.dtype(dtype).itemsize * int(count)
        if not offset <= end <= len(self.data):
            raise ValueError(f"it has {len(self.data)} bytes and needs at least {end}")
        return super()._get(offset, dtype, count, override_order)


def _value(field: gguf.ReaderField) -> Any:
    is_number = field.types[0] not in (gguf.GGUFValueType.STRING, gguf.GGUFValueType.ARRAY)
    return field.parts[-1][0] if is_number else field.contents()


def _array(tensor: gguf.ReaderTensor, dequantises: bool) -> Array:
    data = np.array(tensor.data)
    if tensor.tensor_type == _BF16:
        return data.view(NUMPY["bfloat16"])
    return gguf.dequantize(data, tensor.tensor_type) if dequantises and data.dtype == np.uint8 else data
