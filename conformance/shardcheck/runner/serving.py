"""The worker's side of the protocol, for a Python implementation."""

import faulthandler
import json
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import PROTOCOL_VERSION
from shardcheck.contract.protocol import Reply
from shardcheck.runner import loading
from shardcheck.runner.clients import Client, Limits, local


def serve(spec: str) -> None:
    """Answer lines on stdin until it closes."""
    if command := loading.program(spec):
        os.execvp(command[0], command)
    name = loading.registered_name(spec)
    questions, answers = _claim_standard_streams()
    faulthandler.enable()
    client: Client | None = None
    with ExitStack() as stack:
        for line in filter(bytes.strip, questions):
            try:
                message = _parse(line)
            except InputError as error:
                _send(answers, asdict(Reply("error", str(error))))
                continue
            if client is None:
                limits = Limits(**{key: message[key] for key in ("timeout", "max_ranks") if key in message})
                client = stack.enter_context(closing(local(spec, limits)))
            if message["op"] == "hello":
                greeting = replace(client.greeting, name=name or client.greeting.name)
                _send(answers, {"protocol": PROTOCOL_VERSION, **asdict(greeting)})
            else:
                _send(
                    answers,
                    asdict(client.ask(message["op"], Path(message["input"]), Path(message["output"]))),
                )
        if client is None:
            loading.load(spec)


def _claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the real stdin and stdout for the protocol. Whatever Python or C code prints goes to stderr."""
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return questions, answers


def _parse(line: bytes) -> dict[str, Any]:
    try:
        message: dict[str, Any] = json.loads(line)
    except ValueError as error:
        raise InputError(f"stdin: not JSON: {error}") from error
    is_hello = isinstance(message, dict) and message.get("op") == "hello"
    schemas.validate(message, f"protocol#/$defs/{'hello' if is_hello else 'ask'}", "stdin")
    return message


def _send(answers: BinaryIO, message: dict[str, Any]) -> None:
    sys.stderr.flush()
    given = {key: value for key, value in message.items() if value is not None and value is not False}
    answers.write(json.dumps(given).encode() + b"\n")
    answers.flush()
