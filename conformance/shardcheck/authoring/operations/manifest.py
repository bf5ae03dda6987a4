"""Drafts a `manifest` case from its recipe: the inputs, and the oracle's answer or codes."""

from collections.abc import Mapping
from typing import Any

from shardcheck.authoring import oracle
from shardcheck.authoring.audit import audit_document
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.operations import reshard
from shardcheck.authoring.tensors import build_model
from shardcheck.contract.errors import InputError

SCHEMA = reshard.SCHEMA


def draft(body: Mapping[str, Any], defect: Mapping[str, Any] | None) -> Draft:
    made = reshard.draft_of(build_model(body["tensors"], body.get("dtype", "float32")), body, defect)
    made.request["operation"] = "manifest"
    made.tensors = {}
    if not defect:
        made.facts = {"manifest_digest": oracle.manifest_digest(made.request["fragments"])}
    elif not audit_document(Draft({**made.request, "targets": []}), "manifest"):
        raise InputError("defect: a manifest case is graded only on whether its manifest is well formed")
    return made
