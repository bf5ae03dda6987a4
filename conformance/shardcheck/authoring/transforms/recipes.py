"""What recipes for `reshard` and `plan` have in common."""

from collections.abc import Mapping
from typing import Any

from shardcheck.authoring.tensors import build_model, expand, infos
from shardcheck.authoring.transforms.evaluation import outputs
from shardcheck.authoring.transforms.requests import evaluate_request
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.layouts.companion_rules import Attached, attach, companion_rules
from shardcheck.layouts.layout import Layout
from shardcheck.statements import Sharded
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import Array


def statement_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: body[key] for key in ("reverse", "companions") if body.get(key)}
    return {"statements": list(body.get("statements", ())), **given}


def source_companions(body: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Attached]:
    try:
        return attach(companion_rules(body), infos(arrays))
    except Refusal as refusal:
        raise InputError(f"companions: {refusal.message}") from refusal


def target_tensors(
    body: Mapping[str, Any], arrays: Mapping[str, Array], sources: Mapping[str, Sharded], layout: Layout
) -> tuple[dict[str, TensorInfo], dict[str, Attached]]:
    """The tensors that the recipe's target layout is applied to, and which of them are companions."""
    keys = [key for pattern in body["wanted"] for key in expand(pattern)] if "wanted" in body else None
    try:
        made = outputs(
            body.get("statements", ()),
            arrays,
            layout,
            body.get("reverse", False),
            sources,
            keys,
            companion_rules(body),
        )
    except Refusal as refusal:
        raise InputError(refusal.message) from refusal
    added = build_model(body.get("added", {}), body.get("dtype", "float32")).arrays
    return infos(made.tensors | added), made.attached


def check_settled(request: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """A valid case may not depend on a point that the rules leave open."""
    try:
        open_points = evaluate_request(request, arrays).open_points
    except Refusal as refusal:
        raise InputError(refusal.message) from refusal
    if open_points:
        raise InputError(f"statements: no case may depend on an open point, but {min(open_points)}")


def statement_codes(request: Mapping[str, Any], arrays: Mapping[str, Array]) -> set[str]:
    """A statement whose operands clash is also an `invalid_statement`."""
    try:
        evaluate_request(request, arrays)
    except Refusal as refusal:
        return {"invalid_statement", str(refusal.code)}
    return set()
