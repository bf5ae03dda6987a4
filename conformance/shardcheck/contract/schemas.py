"""Validation against the JSON Schemas, with messages for people. jsonschema is imported on first use."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from shardcheck.contract.data import SCHEMAS
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion


def validate(document: object, schema: str, origin: object, other_keys: Iterable[str] = ()) -> None:
    """Raise an `InputError` that names `origin`, the field and the cause.

    `schema` is a name such as "case", or "protocol#/$defs/reply" for a part of one.
    `other_keys` are top-level keys that another schema has already taken, for suggestions.
    """
    from jsonschema.exceptions import best_match

    errors = list(_validator(schema).iter_errors(document))
    if not errors:
        return
    # A newer version explains every other error, and a misspelt key explains a missing one.
    versions = [error for error in errors if list(error.absolute_path) == ["version"]]
    unknown = [error for error in errors if error.validator == "additionalProperties"]
    error = best_match(versions or unknown or errors)
    field = error.json_path.removeprefix("$").removeprefix(".")
    cause = _explain(error, () if field else other_keys)
    raise InputError(f"{origin}: {field}: {cause}" if field else f"{origin}: {cause}")


@cache
def load(name: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((SCHEMAS / f"{name}.schema.json").read_bytes())
    return schema


@cache
def _validator(schema: str) -> Any:
    from jsonschema import Draft202012Validator, validators

    # JSON Schema lets 2.0 pass as an integer, but Python cannot index with it.
    types = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    strict = validators.extend(Draft202012Validator, type_checker=types)  # type: ignore[no-untyped-call]
    name, _, pointer = schema.partition("#")
    return strict({"$ref": f"{name}.schema.json#{pointer}"}, registry=_registry())


@cache
def _registry() -> Any:
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    names = (path.name.removesuffix(".schema.json") for path in SCHEMAS.glob("*.schema.json"))
    # Without "$schema", jsonschema keeps our validator when it follows a reference.
    bare = {name: {key: value for key, value in load(name).items() if key != "$schema"} for name in names}
    resources = ((f"{name}.schema.json", DRAFT202012.create_resource(body)) for name, body in bare.items())
    return Registry().with_resources(resources).crawl()


def _explain(error: Any, other_keys: Iterable[str]) -> str:
    if error.validator == "additionalProperties":
        known = [*error.schema.get("properties", ()), *other_keys]
        key = next(key for key in error.instance if key not in error.schema.get("properties", ()))
        return f"unknown key {key!r}" + (suggestion(str(key), known) or f"; the keys are {', '.join(known)}")
    if error.validator == "const" and list(error.absolute_path) == ["version"]:
        return f"{error.instance!r} is not supported; this shardcheck reads version {error.validator_value}"
    if error.validator == "enum" and isinstance(error.instance, str):
        known = [str(value) for value in error.validator_value]
        hint = suggestion(error.instance, known) or f"; the values are {', '.join(known)}"
        return f"unknown value {error.instance!r}{hint}"
    if error.validator == "pattern" and "description" in error.schema:
        return f"{error.instance!r:.100} does not fit: {error.schema['description']}"
    if error.validator == "type" and error.validator_value == "array" and isinstance(error.instance, dict):
        return "must be a list; in TOML, write a list of tables with [[double brackets]]"
    message: str = error.message
    return message if len(message) <= 300 else f"{message[:140]} ... {message[-140:]}"
