"""Features of model cases. Their forms and models are declared by `reads`, `writes` and `models`."""

from collections.abc import Mapping
from typing import Any

# Each is a key of a recipe and of a request too.
SWITCHES = ("reload", "sleep", "interrupted", "logits")


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return _of_forms(request) | {feature for feature in SWITCHES if request.get(feature)}


def _of_forms(request: Mapping[str, Any]) -> set[str]:
    source, target = (request[f"{side}_form"]["settings"] for side in ("source", "target"))
    has = {
        "trained_embedding": source.get("adapter") == "lora-embedding",
        "adapter_mix": source.get("adapter") == "lora-mix",
        "quantise": target.get("quant") and not source.get("quant"),
    }
    return {feature for feature, is_there in has.items() if is_there}
