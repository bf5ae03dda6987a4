"""The ways to reach an implementation."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import PROTOCOL_VERSION
from shardcheck.contract.protocol import Greeting, Reply
from shardcheck.runner import calling, loading
from shardcheck.runner.process import Broken, Worker

T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    timeout: float = 30
    startup: float = 120
    max_ranks: int = 8


class Client(Protocol):
    greeting: Greeting

    def ask(self, operation: str, root: Path, output: Path) -> Reply: ...

    def stderr(self) -> str:
        """The end of what it wrote during the last case."""

    def close(self) -> None: ...


class InProcess:
    """For a debugger, and for speed where the code is trusted not to hang."""

    def __init__(self, implementation: Any, debug: bool = False) -> None:
        self._instance = calling.instantiate(implementation)
        self._debug = debug
        self.greeting = calling.greet(self._instance)

    def ask(self, operation: str, root: Path, output: Path) -> Reply:
        return calling.call(self._instance, operation, root, output, debug=self._debug)

    def stderr(self) -> str:
        return ""

    def close(self) -> None:
        pass


class Remote:
    """A program that speaks the protocol. It is restarted whenever it stops doing so."""

    def __init__(
        self, spec: str, command: Sequence[str], limits: Limits, python_path: Sequence[Path] = ()
    ) -> None:
        self._limits = limits
        self._worker = Worker(command, python_path)
        try:
            self.greeting = self._start()
        except Broken as broken:
            said = self.stderr()
            # Our own worker's last line is already the whole story.
            if (last := said.rpartition("\n")[2]).startswith("shardcheck: "):
                raise InputError(last.removeprefix("shardcheck: ")) from broken
            raise InputError(f"--impl={spec}: did not start: {broken}\n{said}".rstrip()) from broken

    def ask(self, operation: str, root: Path, output: Path) -> Reply:
        try:
            if not self._worker.is_idle():
                self._start()
            seconds = self._limits.timeout + self._limits.startup * self.greeting.distributed
            return self._exchange(
                {"op": operation, "input": str(root), "output": str(output)}, seconds, Reply
            )
        except Broken as broken:
            return Reply("error", str(broken), timed_out=broken.timed_out)

    def stderr(self) -> str:
        return self._worker.stderr()

    def close(self) -> None:
        self._worker.stop(patience=1)

    def _start(self) -> Greeting:
        self._worker.start()
        limits = {"timeout": self._limits.timeout, "max_ranks": self._limits.max_ranks}
        return self._exchange(
            {"op": "hello", "protocol": PROTOCOL_VERSION, **limits}, self._limits.startup, Greeting
        )

    def _exchange(self, message: dict[str, Any], seconds: float, kind: type[T]) -> T:
        try:
            return _parse(self._worker.exchange(json.dumps(message).encode(), seconds), kind)
        except BaseException:
            self._worker.stop()
            raise


def connect(spec: str, limits: Limits, in_process: bool = False, python_path: Sequence[Path] = ()) -> Client:
    """Start the implementation that `--impl` names. Raises `InputError` if that fails."""
    name, command = loading.registered_name(spec), loading.program(spec)
    client: Client
    if in_process and not command:
        client = local(spec, limits, debug=True)
    else:
        client = Remote(
            spec, command or [sys.executable, "-P", "-m", "shardcheck", "serve", spec], limits, python_path
        )
    client.greeting = replace(client.greeting, name=name or client.greeting.name)
    return client


def local(spec: str, limits: Limits, debug: bool = False) -> Client:
    """A Python implementation, driven from this process."""
    implementation = loading.load(spec)
    if not getattr(implementation, "distributed", False):
        return InProcess(implementation, debug)
    from shardcheck.runner.ranks.client import OnRanks

    return OnRanks(spec, implementation, limits.timeout, limits.startup, limits.max_ranks)


def _parse(line: bytes, kind: type[T]) -> T:
    try:
        message = json.loads(line)
        schemas.validate(message, f"protocol#/$defs/{kind.__name__.lower()}", "broke the protocol")
    except (ValueError, RecursionError) as error:
        raise Broken(
            f"broke the protocol: stdout has {line[:200]!r}, which is not JSON; log to stderr"
        ) from error
    except InputError as error:
        raise Broken(str(error)) from error
    return msgspec.convert(message, kind)
