"""Derives the features of a `merge_adapter` case."""

from collections.abc import Mapping
from typing import Any

from shardcheck.corpus.features.layouts import source_features, target_features
from shardcheck.corpus.features.load_adapter import folder_features, peft_features

VOCABULARY = {
    "adapter_fragments": "An adapter stored as fragments, not in a PEFT folder",
    "sharded_base": "A base to merge into whose tensors are stored in pieces",
}


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    found = source_features(request["fragments"]) | target_features(request["targets"])
    inside = [f for f in request["fragments"] if f["component_id"] == request.get("adapter_component")]
    base = [fragment for fragment in request["fragments"] if fragment not in inside]
    if any(f["element_extent"] != f["global_shape"] or f.get("flat_range") for f in base):
        found.add("sharded_base")
    if checkpoint := request.get("adapter_checkpoint"):
        inside = checkpoint["fragments"]
        found |= source_features(inside)
    if not inside:
        return found | folder_features(request, files)
    return found | {"adapter_fragments"} | peft_features(request, files, [f["fqn"] for f in inside])
