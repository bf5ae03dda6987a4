"""The `[tensors]` table of a recipe."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardcheck.authoring import values
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import FLOAT4_PAIR, FLOATS, NUMPY, Array, dtype_of

# float32 counts exactly this far, so values stay unique.
MAX_ELEMENTS = 2**24
MAX_TENSORS = 100_000


@dataclass
class Model:
    """Whole logical tensors."""

    arrays: dict[str, Array] = field(default_factory=dict)
    # For each tensor, the fragment fields that differ from those of an untied parameter of "model".
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)


def infos(arrays: Mapping[str, Array]) -> dict[str, TensorInfo]:
    return {name: TensorInfo(array.shape, dtype_of(array)) for name, array in arrays.items()}


def build_model(table: Mapping[str, Any], default_dtype: str = "float32") -> Model:
    model, used = Model(), 0
    fields = {"role": "role", "component": "component_id", "fqn": "fqn"}
    for pattern, entry in table.items():
        spec: Mapping[str, Any] = {"shape": entry} if isinstance(entry, list) else entry
        for name in [pattern] if spec.get("literal") else expand(pattern):
            where = f"tensors.{name!r}"
            if not name or name in model.arrays or name == "__metadata__":
                raise InputError(f"{where}: the name is empty or already taken")
            size = math.prod(spec.get("shape", [0]))
            # An axis counts even where another of length 0 leaves the tensor empty.
            if (
                used + math.prod(n or 1 for n in spec.get("shape", ())) > MAX_ELEMENTS
                or len(model.arrays) >= MAX_TENSORS
            ):
                limit = f"{MAX_ELEMENTS} elements in {MAX_TENSORS} tensors"
                raise InputError(f"{where}: a recipe holds at most {limit}; use smaller sizes")
            model.labels[name] = {target: spec[key] for key, target in fields.items() if key in spec}
            if "tied_to" in spec or "same_as" in spec:
                model.arrays[name] = _copy_of(model, name, spec, where)
            else:
                dtype = spec.get("dtype", default_dtype)
                model.arrays[name] = _fill(spec.get("values", "unique"), size, dtype, used, where).reshape(
                    spec["shape"]
                )
                used += size
    return model


def expand(pattern: str) -> Iterator[str]:
    """`a{0..2}` and `a{0,1,2}` both stand for a0, a1 and a2."""
    found = re.search(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}", pattern)
    if not found:
        yield pattern
        return
    for choice in found[3].split(",") if found[3] else range(int(found[1]), int(found[2]) + 1):
        yield from expand(f"{pattern[: found.start()]}{choice}{pattern[found.end() :]}")


def _copy_of(model: Model, name: str, spec: Mapping[str, Any], where: str) -> Array:
    other = spec.get("tied_to", spec.get("same_as"))
    if other not in model.arrays:
        raise InputError(f"{where}: there is no earlier tensor {other!r}{suggestion(other, model.arrays)}")
    array = model.arrays[other]
    own = spec.get("shape", list(array.shape)), spec.get("dtype", dtype_of(array))
    if "values" in spec or own != (list(array.shape), dtype_of(array)):
        raise InputError(f"{where}: takes its shape, dtype and values from {other!r}")
    if "tied_to" in spec:
        for key in ["tie_group_id", *["shared_storage_id"] * spec.get("shared_storage", False)]:
            model.labels[name][key] = model.labels[other].setdefault(key, other)
    return array


def _fill(kind: str | list[float], size: int, dtype: str, start: int, where: str) -> Array:
    if isinstance(kind, list):
        if len(kind) > size:
            raise InputError(f"{where}.values: {len(kind)} values for {size} elements")
        return np.resize(_exactly(kind, dtype, where), size)
    filled = values.unique(size, dtype, start)
    if kind == "awkward":
        special = values.awkward(dtype)[:size]
        filled[: len(special)] = special
    return filled


def _exactly(numbers: list[float], dtype: str, where: str) -> Array:
    """Floats round to the dtype. An integer that does not fit is a mistake."""
    if dtype == FLOAT4_PAIR:
        return _exactly(numbers, "uint8", where).view(NUMPY[dtype])
    try:
        with np.errstate(over="ignore"):
            array: Array = np.array(numbers, NUMPY[dtype])
        if dtype in (*FLOATS, "complex64") or array.tolist() == numbers:
            return array
    except (OverflowError, ValueError):
        pass
    raise InputError(f"{where}.values: {dtype} cannot hold them all")
