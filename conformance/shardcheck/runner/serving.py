"""The worker's side of the protocol, for a Python implementation."""

import faulthandler
import gc
import io
import json
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import PROTOCOL_VERSION
from shardcheck.contract.protocol import Ask, Reply, read_message
from shardcheck.contract.text import inert
from shardcheck.runner import loading
from shardcheck.runner.calling import flush_output
from shardcheck.runner.clients import Client, Limits, local


def serve(spec: str) -> None:
    """Answer lines on stdin until it closes."""
    if spec.startswith("run:"):
        raise InputError(f"{spec}: a command is run by pytest itself, and is not served")
    if command := loading.program(spec):
        os.execvp(command[0], command)
    loading.registered_name(spec)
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
            client = client or stack.enter_context(closing(_start(spec, message)))
            if isinstance(message, Ask):
                _send(answers, vars(client.ask(message.op, Path(message.input), Path(message.output))))
            else:
                _send(answers, {"protocol": PROTOCOL_VERSION, **asdict(client.greeting)})
        if client is None:
            loading.load(spec)


def _start(spec: str, first: Ask | dict[str, Any]) -> Client:
    hello = {} if isinstance(first, Ask) else first
    # Importing torch makes many lasting objects, which the collector would walk again and again.
    gc.disable()
    try:
        return local(spec, Limits(**{key: hello[key] for key in ("timeout", "max_ranks") if key in hello}))
    finally:
        gc.freeze()
        gc.enable()


def _claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the real stdin and stdout for the protocol. Whatever Python or C code prints goes to stderr."""
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    return questions, answers


def _parse(line: bytes) -> Ask | dict[str, Any]:
    """A case, or the fields of `hello`."""
    try:
        message: dict[str, Any] = json.loads(line)
    except ValueError as error:
        raise InputError(f"stdin: not JSON: {error}") from error
    if not isinstance(message, dict) or message.get("op") != "hello":
        return read_message(message, Ask, "stdin")
    schemas.validate(message, "protocol#/$defs/hello", "stdin")
    return message


def _send(answers: BinaryIO, message: dict[str, Any]) -> None:
    flush_output()
    given = {key: value for key, value in message.items() if value is not None and value is not False}
    answers.write(json.dumps(given).encode() + b"\n")
    answers.flush()


# As `shardcheck serve`, without the time that the command line takes to import.
if __name__ == "__main__":
    try:
        serve(sys.argv[1])
    except InputError as error:
        sys.exit(f"shardcheck: {inert(str(error))}")
