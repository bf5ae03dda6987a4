"""Features of model cases. Their forms and models are declared by `reads`, `writes` and `models`."""

from collections.abc import Mapping
from typing import Any

# Each is a key of a recipe and of a request too.
SWITCHES = ("reload", "sleep", "interrupted", "logits")


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return {feature for feature in SWITCHES if request.get(feature)}
