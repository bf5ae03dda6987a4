"""The protocol's messages, typed. schemas/protocol.schema.json describes each field."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")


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
    # For convert_model: a form or several, and the models that it knows.
    reads: str | tuple[str, ...] | None = None
    writes: str | tuple[str, ...] | None = None
    models: tuple[str, ...] | None = None
    # What runs its answers, as `--impl-engine` names it.
    engine: str | None = None
    # Its kernels take only heads whose size is a multiple of this.
    head_multiple: int | None = None
    # What it leaves out of a model on purpose.
    drops: tuple[str, ...] | None = None
    # Names of its own that are ignored, each with the name that it resembles.
    near_misses: tuple[tuple[str, str], ...] | None = None


@dataclass(frozen=True)
class Ask:
    op: str
    input: str
    output: str


@dataclass(frozen=True)
class Reply:
    status: Literal["ok", "refused", "unsupported", "error"]
    message: str | None = None
    code: str | None = None
    facts: dict[str, Any] | None = None
    timed_out: bool = False


def read_message(message: object, kind: type[T], origin: str) -> T:
    """Raises an `InputError` that starts with `origin`."""
    # Imported late: a worker is started before anything that takes time to import.
    import msgspec

    from shardcheck.contract import schemas

    # These two types say all that their schemas do, and are far quicker to check.
    if kind in (Ask, Reply):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(message, kind)
    schemas.validate(message, f"protocol#/$defs/{kind.__name__.lower()}", origin)
    return msgspec.convert(message, kind)
