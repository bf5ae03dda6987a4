"""Small safetensors files, whole and in memory."""

import json
from collections.abc import Mapping

import numpy as np
import safetensors

from shardcheck.contract.dtypes import FROM_SAFETENSORS, NUMPY, SAFETENSORS_NAMES, Array
from shardcheck.contract.errors import Refusal


def encode(tensors: Mapping[str, Array], metadata: Mapping[str, str] | None = None) -> bytes:
    """The library's own writer orders metadata at random, and goldens must come out the same each time."""
    header: dict[str, object] = {"__metadata__": dict(sorted(metadata.items()))} if metadata else {}
    payloads, end = [], 0
    # Widest first keeps every tensor aligned.
    for name, array in sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0])):
        header[name] = {
            "dtype": SAFETENSORS_NAMES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [end, end + array.nbytes],
        }
        payloads.append(array.tobytes())
        end += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *payloads])


def decode(data: bytes, name: str = "tensor file") -> dict[str, Array]:
    """Raises a `corrupt_file` refusal that starts with `name`."""
    try:
        return {
            key: np.frombuffer(view["data"], NUMPY[FROM_SAFETENSORS[view["dtype"]]]).reshape(view["shape"])
            for key, view in sorted(safetensors.deserialize(data))
        }
    except KeyError as error:
        raise Refusal(f"{name} holds the unknown dtype {error}", "corrupt_file") from error
    except (safetensors.SafetensorError, ValueError) as error:
        raise Refusal(f"{name} is not a whole safetensors file: {error}", "corrupt_file") from error


def metadata(data: bytes) -> dict[str, str]:
    """The metadata of a file that `decode` accepts."""
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return dict(header.get("__metadata__") or {})
