"""The ways to reach an implementation. Quick to import, so that a worker starts early."""

import json
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import PROTOCOL_VERSION
from shardcheck.contract.protocol import Greeting, Reply, read_message
from shardcheck.runner import loading, spelling
from shardcheck.runner.commands.client import Command
from shardcheck.runner.process import Broken, Worker
from shardcheck.runner.process import Limits as Limits

if TYPE_CHECKING:
    from shardcheck.runner.ranks.client import OnRanks

T = TypeVar("T")
_MOST_PUT_OFF = 32


class Client(Protocol):
    greeting: Greeting

    def ask(self, operation: str, root: Path, output: Path) -> Reply: ...

    def stderr(self) -> str:
        """The end of what it wrote during the last case."""

    def close(self) -> None: ...


class InProcess:
    """For a debugger, and for speed where the code is trusted not to hang."""

    def __init__(self, implementation: Any, debug: bool = False) -> None:
        from shardcheck.runner import calling

        instance = calling.instantiate(implementation)
        self.greeting = calling.greet(instance)
        self._call = partial(calling.call, instance, debug=debug)

    def ask(self, operation: str, root: Path, output: Path) -> Reply:
        return self._call(operation, root, output)

    def stderr(self) -> str:
        return ""

    def close(self) -> None:
        pass


class Remote:
    """A program that speaks the protocol. It is restarted whenever it stops doing so."""

    def __init__(
        self, spec: str, command: Sequence[str], limits: Limits, python_path: Sequence[Path] = ()
    ) -> None:
        self._spec, self._name, self._limits = spec, loading.registered_name(spec), limits
        self._worker = Worker(command, python_path)
        self._greeting: Greeting | None = None
        # Work to do while the program is busy with the next case. Its time limit runs from the end of that.
        self.chores = ExitStack()
        # Quick work that can wait for a case in which there is time left after the chores.
        self.put_off: deque[ExitStack] = deque()
        # Whether the limit is long enough for seconds of chores not to matter.
        self.is_patient = limits.timeout >= Limits.timeout
        with self._starting():
            self._start()

    @property
    def greeting(self) -> Greeting:
        """Waits for the program to start. Raises `InputError` if it does not."""
        if self._greeting is None:
            with self._starting():
                greeting = self._receive(Greeting, self._limits.startup)
            self._greeting = replace(greeting, name=self._name or greeting.name)
        return self._greeting

    @greeting.setter
    def greeting(self, greeting: Greeting) -> None:
        self._greeting = greeting

    def ask(self, operation: str, root: Path, output: Path) -> Reply:
        seconds = self._limits.timeout + self._limits.startup * self.greeting.distributed
        try:
            if not self._worker.is_idle():
                self._start()
                self._receive(Greeting, self._limits.startup)
            self._send(op=operation, input=str(root), output=str(output))
            self.chores.close()
            while self.put_off and (len(self.put_off) > _MOST_PUT_OFF or self._worker.is_idle()):
                self.put_off.popleft().close()
            return self._receive(Reply, seconds)
        except Broken as broken:
            return Reply("error", str(broken), timed_out=broken.timed_out)

    def stderr(self) -> str:
        return self._worker.stderr()

    def close(self) -> None:
        while self.put_off:
            self.chores.push(self.put_off.pop())
        with self.chores:
            self._worker.stop(patience=1 if self._greeting else 0)

    @contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except Broken as broken:
            self._worker.stop()
            said = self.stderr()
            # Our own worker's last line is already the whole story.
            if (last := said.rpartition("\n")[2]).startswith("shardcheck: "):
                raise InputError(last.removeprefix("shardcheck: ")) from broken
            raise InputError(
                f"{loading.as_option(self._spec)}: did not start: {broken}\n{said}".rstrip()
            ) from broken

    def _start(self) -> None:
        self._worker.start()
        limits = self._limits
        self._send(op="hello", protocol=PROTOCOL_VERSION, timeout=limits.timeout, max_ranks=limits.max_ranks)

    def _send(self, **message: object) -> None:
        self._worker.send(json.dumps(message).encode())

    def _receive(self, kind: type[T], seconds: float) -> T:
        try:
            return _parse(self._worker.receive(seconds), kind)
        except BaseException:
            self._worker.stop()
            raise


def connect(
    spec: str,
    limits: Limits,
    in_process: bool = False,
    python_path: Sequence[Path] = (),
    preload: bool = True,
) -> Client:
    """Start the implementation that `--impl` names, without waiting for its greeting. Raises `InputError`."""
    if spec.startswith("run:"):
        return Command(loading.split(spec), limits, python_path, preload)
    command = loading.program(spec)
    if in_process and not command:
        return local(spec, limits, debug=True)
    ours = [sys.executable, "-P", "-m", "shardcheck.runner.serving", spec]
    return Remote(spec, command or ours, limits, python_path)


def local(spec: str, limits: Limits, debug: bool = False) -> Client:
    """A Python implementation, driven from this process."""
    implementation = loading.load(spec)
    if not getattr(implementation, "distributed", False):
        client = InProcess(implementation, debug)
        if client.greeting.distributed:
            raise InputError(f"--impl={spec}: set `distributed` on the class, not on its instance")
        return _named(spec, client)
    from shardcheck.runner.ranks.client import OnRanks

    return _named(spec, OnRanks(spec, implementation, limits.timeout, limits.startup, limits.max_ranks))


def _named(spec: str, client: "InProcess | OnRanks") -> Client:
    client.greeting = replace(client.greeting, name=loading.registered_name(spec) or client.greeting.name)
    return client


def _parse(line: bytes, kind: type[T]) -> T:
    try:
        parsed = read_message(message := json.loads(line), kind, "broke the protocol")
    except (ValueError, RecursionError) as error:
        raise Broken(
            f"broke the protocol: stdout has {line[:200]!r}, which is not JSON; log to stderr"
        ) from error
    except InputError as error:
        raise Broken(str(error)) from error
    if isinstance(parsed, Greeting) and not parsed.near_misses:
        return replace(parsed, near_misses=tuple(spelling.in_greeting(message)))
    return parsed
