"""Features of model cases. Their forms and models are declared by `reads`, `writes` and `models`."""

from collections.abc import Mapping
from typing import Any


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return {"reload"} if request.get("reload") else set()
