"""Drafts a `reshard` case from its recipe: the inputs, and the oracle's answer or codes."""

from collections.abc import Mapping
from typing import Any

from shardcheck.authoring import oracle
from shardcheck.authoring.audit import audit, check_holds
from shardcheck.authoring.defects import statements
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.storing import store, want
from shardcheck.authoring.tensors import Model, build_model
from shardcheck.authoring.transforms import attach_steps, recipes, table_of
from shardcheck.contract.errors import InputError
from shardcheck.layouts.layout import parse_layout

SCHEMA = "recipe-reshard"


def draft(body: Mapping[str, Any], defect: Mapping[str, Any] | None) -> Draft:
    model = build_model(body["tensors"], body.get("dtype", "float32"))
    made = draft_of(model, body, defect)
    if "edit" in body and not defect:
        check_holds(made, model.arrays)
    return made


def draft_of(model: Model, body: Mapping[str, Any], defect: Mapping[str, Any] | None) -> Draft:
    attached = recipes.source_companions(body, model.arrays)
    source, files = store(model, parse_layout(body.get("source", {}), "source"), attached)
    layout = parse_layout(body.get("target", {}), "target")
    tensors, attached = recipes.target_tensors(body, model.arrays, table_of(source["fragments"]), layout)
    target = want(tensors, layout, attached)
    made = Draft(
        {"version": 1, "operation": "reshard", **source, **recipes.statement_fields(body), **target}, files
    )
    for edit in body.get("edit", ()):
        statements.defect.apply(made, edit)
    if defect:
        made.grade = statements.defect.apply(made, defect)
    attach_steps(made.request)
    codes = audit(made)
    if defect:
        if (
            "steps" in made.request
            and codes & {"shape_mismatch", "dtype_mismatch"}
            and "invalid_document" not in codes
        ):
            codes |= recipes.statement_codes(made.request, model.arrays)
        if "companions" in made.request and "missing_tensor" in codes:
            codes.add("invalid_statement")
        made.codes = codes
        return made
    if made.request.get("statements") and "invalid_document" not in codes:
        recipes.check_settled(made.request, model.arrays)
    if codes:
        raise InputError(f"without any defect, the input would be refused: {', '.join(sorted(codes))}")
    made.tensors = oracle.answer(made.request, model.arrays)
    return made
