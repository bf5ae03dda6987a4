"""Features: what a case needs of an implementation, derived from the case's content.

Each operation has a module with `derive(request, files)`. Any module may have a `VOCABULARY`.
"""

from collections.abc import Mapping
from typing import Any

from shardcheck.corpus.features import (
    blocks,
    convert_adapter,
    convert_model,
    layouts,
    load_adapter,
    manifest,
    merge_adapter,
    opt_in,
    plan,
    reshard,
    statements,
)

DERIVERS = {
    "reshard": reshard,
    "manifest": manifest,
    "plan": plan,
    "load_adapter": load_adapter,
    "merge_adapter": merge_adapter,
    "convert_adapter": convert_adapter,
    "blocks": blocks,
    "convert_model": convert_model,
}


def derive_features(
    operation: str, request: Mapping[str, Any], files: Mapping[str, bytes]
) -> tuple[str, ...]:
    """Of a valid request."""
    return tuple(sorted(DERIVERS[operation].derive(request, files)))


def vocabulary() -> dict[str, str]:
    """Every feature, and what it means."""
    modules = (layouts, statements, opt_in, *DERIVERS.values())
    return dict(sorted(item for module in modules for item in getattr(module, "VOCABULARY", {}).items()))
