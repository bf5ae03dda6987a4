"""Model cases that an engine answers: measuring one, and making its files."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import msgspec

from shardcheck.authoring.models.making import made_whole, make
from shardcheck.authoring.models.values import model_values
from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.operations import REQUEST_FILE
from shardcheck.corpus.case import Case, format_json
from shardcheck.forms.conversion import spec_of
from shardcheck.logits.probe import LOGITS, TOKEN_IDS, Probe, with_changes
from shardcheck.models.catalogue import ModelSpec
from shardcheck.tensors.dtypes import Array

if TYPE_CHECKING:
    from shardcheck.logits.studying import Study


def study_of(spec: ModelSpec) -> "Study":
    """Raises `Unsupported` if transformers is not there, or cannot run the model."""
    if not find_spec("transformers"):
        raise Unsupported("its logits are not frozen, so it needs: pip install 'shardcheck[models]'")
    found = _study(json.dumps([spec.config, spec.tensors, spec.in_memory]))
    if isinstance(found, str):
        raise Unsupported(f"there are no logits to expect: {found}")
    return found


@cache
def _study(text: str) -> "Study | str":
    from shardcheck.logits.studying import study

    try:
        model = ModelSpec("", *json.loads(text)).describe()
        return study(model, model_values(model))
    except Refusal as refusal:
        return str(refusal)


def measured(case: Case) -> Case:
    """With its probe and expected logits, as it is frozen. Raises `Unsupported`."""
    if not case.needs_engine or "probe" in case.deferred:
        return case
    found = study_of(spec_of(case.request))
    from shardcheck.logits.studying import expected

    probe = found.probe
    if setting := case.deferred.get("setting"):
        if setting not in found.shown:
            raise Unsupported(f"no change of {setting} shows; these do: {', '.join(found.shown)}")
        probe = replace(probe, changes={**probe.changes, **found.shown[setting]})
    request = _changed(case.request, probe)
    values = _values(request, probe)
    try:
        ids, logits = expected(spec_of(request).describe(), values) if setting else found.expected
    except Refusal as refusal:
        raise Unsupported(f"there are no logits to expect: {refusal}") from refusal
    kept = {"probe": msgspec.to_builtins(probe), "digests": make(request, values=values).digests()}
    return replace(case, tensors={TOKEN_IDS: ids, LOGITS: logits}, deferred={**case.deferred, **kept})


def with_measurements(case: Case, frozen: Case) -> Case:
    """A case with what was measured when it was frozen, which no other machine would get bit for bit."""
    if not case.needs_engine:
        return case
    kept = {key: value for key, value in frozen.deferred.items() if key != "setting"}
    return replace(case, tensors=frozen.tensors, deferred={**case.deferred, **kept})


def probed_whole(case: Case, values: Mapping[str, Array] | None = None) -> Case:
    """The case with its files. `values` are other weights, for finding a cause. Raises `Unsupported`."""
    case = measured(case)
    probe = Probe.of(case.deferred)
    request = _changed(case.request, probe)
    deferred = {key: value for key, value in case.deferred.items() if not (values and key == "digests")}
    asked = replace(case, inputs={REQUEST_FILE: format_json(request)}, deferred=deferred)
    return replace(made_whole(asked, values=values or _values(request, probe)), tensors=case.tensors)


def _changed(request: Mapping[str, Any], probe: Probe) -> dict[str, Any]:
    return {**request, "base_config": with_changes(request["base_config"], probe.changes)}


def _values(request: Mapping[str, Any], probe: Probe) -> dict[str, Array]:
    return probe.scaled(model_values(spec_of(request).describe()))
