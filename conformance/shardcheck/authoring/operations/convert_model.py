"""Drafts a `convert_model` case from its recipe: the inputs, and the oracle's answer or codes."""

from collections.abc import Mapping
from typing import Any

from shardcheck.authoring.draft import Draft
from shardcheck.authoring.models import omissions
from shardcheck.authoring.models.making import make
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import parse_json
from shardcheck.corpus.features.convert_model import SWITCHES
from shardcheck.forms.conversion import OPERATION, conversion_of, spec_of
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import SPEC_KEYS

SCHEMA = "recipe-convert_model"


def draft(body: Mapping[str, Any], defect: Mapping[str, Any] | None) -> Draft:
    request = request_of(body)
    try:
        if body.get("logits"):
            if defect:
                raise Refusal("a case with `logits` has no defects")
            conversion_of(request)
            # The rest is measured when the case is frozen or run.
            return Draft(request)
        made = make(request, defect, underflow="underflow" in body)
    except Refusal as refusal:
        raise InputError(f"{body['model']}: {refusal}") from refusal
    is_invalid = defect and omissions.is_needed(made.remains, made.conversion, made.stored)
    deferred = {"defect": defect, "underflow": body.get("underflow"), "digests": made.digests()}
    return Draft(
        request,
        codes=made.remains.codes if is_invalid else set(),
        grade=made.grade,
        deferred={key: value for key, value in deferred.items() if value},
    )


def request_of(body: Mapping[str, Any]) -> dict[str, Any]:
    """As it is frozen. `made_whole` resolves the rest."""
    request = {"version": 1, "operation": OPERATION, "model_name": body["model"]}
    for side in ("source", "target"):
        form = Form.parse(body[side])
        request[f"{side}_form"] = {"name": form.name, "settings": form.given}
    if "config" in body:
        config = _config(body["config"])
        request["base_config"] = {"dtype": config.get("torch_dtype") or "float32", **config}
    request |= {key: body[key] for key in (*SPEC_KEYS, *SWITCHES) if body.get(key)}
    if body.get("logits"):
        spec = spec_of(request)
        request["base_config"] = {**spec.config, "dtype": "float32", "torch_dtype": "float32"}
        request |= {"tensors": spec.tensors} if spec.tensors else {}
    return request


def _config(given: Any) -> Mapping[str, Any]:
    try:
        config = parse_json(given.encode()) if isinstance(given, str) else given
    except Refusal as refusal:
        raise InputError(f"config: {refusal}") from refusal
    if not isinstance(config, Mapping):
        raise InputError("config: is not a JSON object")
    return config
