"""Features of statements."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardcheck.statements.tables import split_key

_STRING = re.compile("'[^']*'|\"[^\"]*\"")

VOCABULARY = {
    "statements": "The request has statements",
    "concat": "A statement joins tensors",
    "split": "A statement splits a tensor",
    "permute": "A statement transposes a tensor or permutes its axes",
    "cast": "A statement casts a tensor",
    "add": "A statement adds a target that has no source",
    "remove": "A statement removes a source",
    "fused_qkv": "The macro of that name",
    "fused_qkv_old": "The macro of that name",
    "fused_qkv_tp": "The macro of that name",
    "fused_ffn": "The macro of that name",
    "placeholders": "A statement has $LAYER_ID, $EXPERT_ID or $LAYER_ID_OFFSET",
    "name_lists": "A statement has * or a range",
    "reverse": "The statements run backwards",
    "optimizer_suffixes": "Statements apply to keys with optimizer suffixes",
}


def statement_features(request: Mapping[str, Any], keys: Iterable[str]) -> set[str]:
    """`keys` are those of the targets."""
    companions = {"companions"} if request.get("companions") else set()
    if not request.get("statements"):
        return companions

    text, steps = " ".join(request["statements"]), request.get("steps", ())
    conditions = {
        "statements": True,
        "placeholders": "$LAYER_ID" in text or "$EXPERT_ID" in text,
        "name_lists": "*" in text or ":" in _STRING.sub("", text),
        "reverse": request.get("reverse", False),
        "optimizer_suffixes": any(split_key(key)[1] for key in keys),
        "unequal_parts": any("sizes" in step and step["op"] in ("concat", "split") for step in steps),
        "stated_degrees": any("source_degree" in step or "target_degree" in step for step in steps),
    }
    ops = {step["op"].replace("deinterleave", "interleave") for step in steps} - {"rename"}
    return ops | companions | {name for name, holds in conditions.items() if holds}


def cast_dtypes(request: Mapping[str, Any]) -> set[str]:
    return {step["dtype"] for step in request.get("steps", ()) if step["op"] == "cast"}
