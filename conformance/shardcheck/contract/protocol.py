"""The protocol's answers, typed. schemas/protocol.schema.json describes each field."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Greeting:
    name: str
    operations: tuple[str, ...]
    version: str = ""
    features: tuple[str, ...] | None = None
    grades: tuple[str, ...] | None = None
    profile: str | None = None
    statements: tuple[str, ...] | None = None
    output_dtype: str | None = None
    distributed: bool = False


@dataclass(frozen=True)
class Reply:
    status: str
    message: str | None = None
    code: str | None = None
    facts: dict[str, Any] | None = None
    timed_out: bool = False
