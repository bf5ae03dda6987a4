"""Features: what a case needs of an implementation, derived from the case's content.

Each operation has a module of its name with `derive(request, files)`. Any module may have a `VOCABULARY`.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any


def derive_features(
    operation: str, request: Mapping[str, Any], files: Mapping[str, bytes]
) -> tuple[str, ...]:
    """Of a valid request."""
    return tuple(sorted(importlib.import_module(f"{__name__}.{operation}").derive(request, files)))


def vocabulary() -> dict[str, str]:
    """Every feature, and what it means."""
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return dict(sorted(item for module in modules for item in getattr(module, "VOCABULARY", {}).items()))
