"""Features of model cases. Their forms and models are declared by `reads`, `writes` and `models`."""

from collections.abc import Mapping
from typing import Any


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return {feature for feature in ("reload", "logits") if request.get(feature)}
