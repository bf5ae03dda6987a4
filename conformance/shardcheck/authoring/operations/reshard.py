from collections.abc import Mapping
from typing import Any

from shardcheck.authoring import defects, oracle
from shardcheck.authoring.audit import audit
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.storing import store, want
from shardcheck.authoring.tensors import build_model, infos
from shardcheck.contract.errors import InputError
from shardcheck.contract.layout import parse_layout

SCHEMA = "recipe-reshard"


def draft(body: Mapping[str, Any], defect: Mapping[str, Any] | None) -> Draft:
    model = build_model(body["tensors"], body.get("dtype", "float32"))
    source, files = store(model, parse_layout(body.get("source", {}), "source"))
    target = want(infos(model.arrays), parse_layout(body.get("target", {}), "target"))
    made = Draft({"version": 1, "operation": "reshard", **source, "statements": [], **target}, files)
    for edit in body.get("edit", ()):
        defects.defect.apply(made, edit)
    if defect:
        made.grade = defects.defect.apply(made, defect)
        made.codes = audit(made)
    elif codes := audit(made):
        raise InputError(f"without any defect, the input would be refused: {', '.join(sorted(codes))}")
    else:
        made.tensors = oracle.answer(made.request, model.arrays)
    return made
