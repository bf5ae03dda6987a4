"""Features of model cases. Their forms and models are declared by `reads`, `writes` and `models`."""

from collections.abc import Mapping
from typing import Any

VOCABULARY = {"reload": "An older checkpoint is loaded into the same engine first"}


def derive(request: Mapping[str, Any], files: Mapping[str, bytes]) -> set[str]:
    return {"reload"} if request.get("reload") else set()
