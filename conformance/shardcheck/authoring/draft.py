"""A case in the making."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardcheck.tensors.dtypes import Array


@dataclass
class Draft:
    request: dict[str, Any]
    # The input files other than request.json. A name may have folders in it.
    files: dict[str, bytes] = field(default_factory=dict)
    # The answer to a valid request.
    tensors: dict[str, Array] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    # For an invalid one: every code whose condition holds, and `structure` or `integrity`.
    codes: set[str] = field(default_factory=set)
    grade: str = "values"
    # See `stage` in case.schema.json.
    stage: dict[str, str] = field(default_factory=dict)
    # See `deferred` there too.
    deferred: dict[str, Any] = field(default_factory=dict)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge, and all else replaces."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_tables else value
    return result
