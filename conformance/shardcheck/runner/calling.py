"""Calling a Python implementation, and putting what it does into the protocol's terms."""

import inspect
import json
import sys
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.contract.operations import (
    ANSWERED_WITH_FACTS,
    LOGITS_OPERATION,
    OPERATIONS,
    PROTOCOL_VERSION,
    RESULT_FILE,
    TRAITS,
    Answer,
)
from shardcheck.contract.protocol import Greeting, Reply, read_message
from shardcheck.kit.models import ModelRequest, model_answer
from shardcheck.kit.request import Request
from shardcheck.runner import spelling
from shardcheck.runner.loading import summarize
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_numpy

# The operations whose requests have helpers of their own.
REQUESTS: dict[str, type[Request]] = {"convert_model": ModelRequest}
_STREAMS: dict[int, object] = {}


def instantiate(implementation: Any) -> Any:
    try:
        return implementation() if isinstance(implementation, type) else implementation
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{implementation.__name__}() raised {summarize(error)}") from error


def greet(implementation: Any) -> Greeting:
    """What a class or its instance declares."""
    kind = implementation if isinstance(implementation, type) else type(implementation)
    operations = [
        name for name in (*OPERATIONS, LOGITS_OPERATION) if callable(getattr(implementation, name, None))
    ]
    near_misses = spelling.in_class(implementation)
    if not operations:
        methods = ", ".join(OPERATIONS) + "".join(f"; is {a!r} meant to be {b!r}?" for a, b in near_misses)
        if inspect.isroutine(implementation):
            raise InputError(
                f"{implementation.__name__} is a function; name a class with a method: {methods}"
            )
        raise InputError(f"{kind.__name__} offers no operation; give it a method: {methods}")
    features, statements, dtype = (
        getattr(implementation, key, None) for key in ("features", "statements", "output_dtype")
    )
    if isinstance(statements, str):
        statements = [
            line for line in map(str.strip, statements.splitlines()) if line and not line.startswith("#")
        ]
    declared = {
        "protocol": PROTOCOL_VERSION,
        "name": str(getattr(implementation, "name", kind.__name__)),
        "version": str(getattr(implementation, "version", "")),
        "operations": operations,
        "features": _listed(features),
        "grades": _listed(getattr(implementation, "grades", None)),
        "models": _listed(getattr(implementation, "models", None)),
        "head_multiple": getattr(implementation, "head_multiple", None),
        "drops": _listed(getattr(implementation, "drops", None)),
        "profile": getattr(implementation, "profile", None),
        "statements": statements if statements is None else list(statements),
        "output_dtype": dtype if dtype is None else str(dtype).removeprefix("torch."),
        "distributed": bool(getattr(implementation, "distributed", False)),
        "near_misses": [list(pair) for pair in near_misses] or None,
    }
    # A loader may well keep the engine that it fills under this name.
    if "convert_model" in operations and isinstance(engine := getattr(implementation, "engine", None), str):
        declared["engine"] = engine
    for key in ("reads", "writes"):
        forms = getattr(implementation, key, None)
        declared[key] = forms if isinstance(forms, str) else _listed(forms)
    return read_message(declared, Greeting, kind.__name__)


def call(
    instance: Any, operation: str, root: Path, answer: Path, debug: bool = False, **context: Any
) -> Reply:
    """Writes the answer into the folder `answer`. `context` holds further fields of the `Request`.

    With `debug`, a crash is raised, so that a debugger can open in it.
    """
    if operation not in (*OPERATIONS, LOGITS_OPERATION) or not callable(
        method := getattr(instance, operation, None)
    ):
        return Reply("unsupported", f"does not offer {operation}")
    try:
        request = replace(REQUESTS.get(operation, Request).read(root), **{"output": answer, **context})
    except Refusal as refusal:
        return Reply("unsupported", f"the request cannot be read: {refusal}")
    try:
        if operation == LOGITS_OPERATION:
            return _deliver_logits(
                method(Path(request.document["checkpoint"]), request.document["token_ids"]), answer
            )
        returned = method(request)
        if isinstance(request, ModelRequest):
            returned = model_answer(request, returned)
        return _deliver(operation, returned, answer)
    except Refusal as refusal:
        return Reply("refused", str(refusal), None if refusal.code is None else str(refusal.code))
    except Unsupported as unsupported:
        return Reply("unsupported", str(unsupported))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # DCP's CheckpointException, for one, is not an Exception.
        if debug:
            raise
        frames = traceback.format_list(traceback.extract_tb(error.__traceback__)[1:][-6:])
        return Reply("error", f"{type(error).__name__}: {error}\n{''.join(frames)}".rstrip())


def flush_output() -> None:
    """After a worker's case, whatever the implementation has made of the standard streams."""
    for stream in (sys.stdout, sys.stderr):
        # A wrapper that a later one replaces would close the stream under both, if it were collected.
        _STREAMS[id(stream)] = stream
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _listed(names: Any) -> Any:
    """`("values")` is one name. Anything else but a collection is left for the schema to object to."""
    if isinstance(names, str):
        return [names]
    return sorted(names, key=str) if isinstance(names, Iterable) else names


def _deliver(operation: str, returned: object, output: Path) -> Reply:
    gives_facts = operation in ANSWERED_WITH_FACTS
    if isinstance(returned, Mapping):
        returned = Answer(facts=returned) if gives_facts else Answer(tensors=returned)
    if not isinstance(returned, Answer):
        wanted = "facts" if gives_facts else "tensors"
        return Reply("error", f"{operation}() returned {type(returned).__name__}, not a dict of {wanted}")
    tensors = {}
    for name, tensor in returned.tensors.items():
        try:
            tensors[str(name)] = to_numpy(tensor)
        except TypeError as error:
            return Reply("error", f"{operation}() returned an unusable {name!r}: {error}")
    if not gives_facts and (not TRAITS[operation].gives_folder or "held" in returned.facts):
        (output / RESULT_FILE).write_bytes(tensorfile.encode(tensors))
    for name, data in returned.files.items():
        (output / name).write_bytes(data)
    # Through JSON, so that facts are the same in this process as across the protocol.
    return Reply("ok", facts=json.loads(json.dumps(dict(returned.facts), default=_plain)))


def _deliver_logits(returned: Any, output: Path) -> Reply:
    try:
        logits = np.asarray(to_numpy(returned) if hasattr(returned, "detach") else returned)
        if logits.dtype == object:
            raise TypeError("it is no array of numbers")
        data = tensorfile.encode({LOGITS_OPERATION: logits.astype(np.float32)})
    except (TypeError, ValueError) as error:
        return Reply("error", f"logits() returned an unusable {type(returned).__name__}: {error}")
    (output / RESULT_FILE).write_bytes(data)
    return Reply("ok")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value)
