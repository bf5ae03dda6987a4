"""Restating a case for an implementation that always applies its own mapping or cast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardcheck.contract.dtypes import FLOATS, NUMPY, Array
from shardcheck.contract.errors import Unsupported
from shardcheck.contract.operations import REQUEST_FILE
from shardcheck.corpus.case import Case, format_json

# The fields that say what is wanted, rather than what is stored.
_WANTED = ("statements", "reverse", "steps", "targets", "target_layout", "output_dtype")


@dataclass(frozen=True)
class Declaration:
    statements: Sequence[str] | None = None
    output_dtype: str | None = None

    def restate(self, case: Case, twin: Case | None = None) -> Case:
        """The same stored checkpoint, with the answer that the declaration implies. Raises `Unsupported`."""
        if case.operation != "reshard" or self == Declaration():
            return case
        if twin:
            return self._restate_invalid(case, twin)
        request, tensors = case.request, case.tensors
        if self.output_dtype:
            request["output_dtype"] = self.output_dtype
            for target in request["targets"]:
                target["dtype"] = self.output_dtype if target["dtype"] in FLOATS else target["dtype"]
            tensors = {name: _cast(tensor, self.output_dtype) for name, tensor in tensors.items()}
        return _with_request(replace(case, tensors=tensors), request)

    def _restate_invalid(self, case: Case, twin: Case) -> Case:
        request = case.request
        if _wanted(request) != _wanted(twin.request):
            raise Unsupported("the defect is in what is wanted, which the implementation declares for itself")
        stored = {key: value for key, value in request.items() if key not in _WANTED}
        return _with_request(case, stored | _wanted(self.restate(twin).request))


def _wanted(request: Mapping[str, Any]) -> dict[str, Any]:
    return {key: request[key] for key in _WANTED if key in request}


def _with_request(case: Case, request: Mapping[str, Any]) -> Case:
    return replace(case, inputs={**case.inputs, REQUEST_FILE: format_json(request)})


def _cast(tensor: Array, dtype: str) -> Array:
    if tensor.dtype.name not in FLOATS or tensor.dtype.name == dtype:
        return tensor
    with np.errstate(all="ignore"):
        if not (tensor.astype(np.float32).astype(np.float64) == tensor.astype(np.float64)).all():
            raise Unsupported("libraries differ on how these values are cast")
        return tensor.astype(np.float32).astype(NUMPY[dtype])
