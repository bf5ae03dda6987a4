"""The reference implementation: check the document, plan, check integrity, execute."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardcheck.reference.manifests import manifest_digest
    from shardcheck.reference.resharding import reshard

# Imported on first use: validation and planning serve commands that never need torch.
_HOMES = {"manifest_digest": "manifests", "reshard": "resharding"}
__all__ = ["manifest_digest", "reshard"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
