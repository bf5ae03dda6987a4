"""Drafts a `blocks` case from its recipe: the inputs, and the oracle's answer or codes."""

from collections.abc import Mapping
from typing import Any

from shardcheck.authoring.draft import Draft
from shardcheck.authoring.tokens import defects, oracle
from shardcheck.authoring.tokens.audit import audit
from shardcheck.authoring.tokens.sequences import build_shards
from shardcheck.authoring.tokens.storing import store
from shardcheck.contract.errors import InputError

SCHEMA = "recipe-blocks"


def draft(body: Mapping[str, Any], defect: Mapping[str, Any] | None) -> Draft:
    shards, split = build_shards(body), body.get("split", "train")
    made = Draft({"version": 1, "operation": "blocks", "split": split}, store(shards))
    if defect:
        made.grade = defects.defect.apply(made, defect)
        made.codes = audit(made)
        return made
    made.tensors = oracle.answer([shard for shard in shards if shard.split == split])
    if not made.tensors:
        raise InputError(f"split: {split!r} has no sequence with two or more generated tokens, so no blocks")
    if audit(made):
        raise InputError("file: a seq_id occurs twice, or a source document is in two splits")
    return made
