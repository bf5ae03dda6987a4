"""How digests are written."""

import hashlib
import json
from typing import Any

from shardcheck.tensors.dtypes import Array, dtype_of


def digest_bytes(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def digest_array(array: Array) -> str:
    """Covers the C-order bytes only, so compare dtype and shape beside it."""
    return digest_bytes(array.tobytes())


def digest_json(value: object) -> str:
    """Covers canonical JSON: sorted keys, no spaces, non-ASCII escaped."""
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def describe(array: Array) -> dict[str, Any]:
    """A tensor as cases and digest files name it."""
    return {"dtype": dtype_of(array), "shape": list(array.shape), "sha256": digest_array(array)}
