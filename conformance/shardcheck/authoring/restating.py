"""Restating a case for an implementation that always applies its own mapping or cast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardcheck.authoring import oracle, transforms
from shardcheck.authoring.models.making import made_whole
from shardcheck.authoring.storing import want
from shardcheck.authoring.tensors import infos
from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.operations import REQUEST_FILE
from shardcheck.corpus.case import Case, format_json
from shardcheck.corpus.features.statements import statement_features
from shardcheck.corpus.sources import stored_tensors
from shardcheck.layouts.layout import Layout
from shardcheck.tensors.dtypes import FLOATS, Array, dtype_of

# The fields that say what is wanted, rather than what is stored.
_WANTED = ("statements", "reverse", "steps", "targets", "target_layout", "target_held", "output_dtype")


@dataclass(frozen=True)
class Declaration:
    statements: Sequence[str] | None = None
    output_dtype: str | None = None
    drops: Sequence[str] | None = None

    def restate(self, case: Case, twin: Case | None = None) -> Case:
        """The same stored checkpoint, with the answer that the declaration implies. Raises `Unsupported`."""
        if case.operation == "convert_model":
            case = made_whole(case, self.output_dtype)
            return _with_request(case, case.request | {"drops": [*self.drops]}) if self.drops else case
        if case.operation != "reshard" or self == Declaration():
            return case
        if self.statements is not None and "companions" in case.features:
            raise Unsupported("the declared statements say nothing of companions")
        if twin:
            return self._restate_invalid(case, twin)
        request, tensors = case.request, case.tensors
        if self.statements is not None:
            try:
                request, tensors = _map(case, self.statements)
            except Refusal as refusal:
                raise Unsupported(f"the declared statements do not fit\n{refusal}") from refusal
            keys = [target["logical_tensor_id"] for target in request["targets"]]
            case = replace(case, features=tuple(sorted({*case.features, *statement_features(request, keys)})))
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
    if dtype_of(tensor) not in FLOATS or dtype_of(tensor) == dtype:
        return tensor
    if not transforms.cast_is_portable(tensor, dtype):
        raise Unsupported("libraries differ on how these values are cast")
    return transforms.cast(tensor, dtype)


def _map(case: Case, statements: Sequence[str]) -> tuple[dict[str, Any], Mapping[str, Array]]:
    """An output is cut as the case cuts the tensor of its name and shape. Any other is wanted whole."""
    request, sources = case.request, stored_tensors(case)
    if request["statements"] == list(statements) and not request.get("reverse"):
        return request, case.tensors
    stored = {key: value for key, value in request.items() if key not in _WANTED}
    mapped = stored | {"statements": list(statements)}
    table = transforms.table_of(request["fragments"])
    outputs = infos(transforms.outputs(statements, sources, Layout(), sources=table).tensors)
    named = [target for target in request["targets"] if target["logical_tensor_id"] in outputs]
    wanted = oracle.wanted_tensors(mapped | {"targets": named}, sources)
    kept = [
        target | {"dtype": dtype_of(tensor)}
        for target in named
        if list((tensor := wanted[target["logical_tensor_id"]]).shape) == target["global_shape"]
    ]
    rest = outputs.keys() - {target["logical_tensor_id"] for target in kept}
    mapped["targets"] = kept + want({name: outputs[name] for name in sorted(rest)}, Layout())["targets"]
    if not rest and len(kept) == len(request["targets"]):
        mapped |= {key: request[key] for key in ("target_layout", "target_held") if key in request}
    transforms.attach_steps(mapped)
    if open_points := transforms.evaluate_request(mapped, sources).open_points:
        raise Refusal(min(open_points))
    return mapped, oracle.answer(mapped, sources)
