"""A child process that is spoken to in lines, and that leaves nothing behind."""

import os
import selectors
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcheck.runner.families import MARK, ended_together

_STDERR_KEPT = 4000
_LONGEST_LINE = 64 * 2**20


@dataclass(frozen=True)
class Limits:
    timeout: float = 30
    startup: float = 120
    max_ranks: int = 8


class Broken(Exception):
    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Worker:
    def __init__(self, command: Sequence[str], python_path: Sequence[Path] = ()) -> None:
        self._command = command
        self._python_path = python_path
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()
        self._stdout, self._stderr = bytearray(), b""

    def start(self) -> None:
        self.stop()
        scratch = self._cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="shardcheck-", ignore_cleanup_errors=True)
        )
        # pytest puts the current test's id in the environment, and an implementation must not see it.
        environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        environment |= {"TMPDIR": scratch, MARK: scratch}
        # Tiny tensors gain nothing from threads, and idle ones spin on the core that makes the next case.
        environment.setdefault("OMP_NUM_THREADS", "1")
        if self._python_path:
            paths = [*map(str, self._python_path), os.environ.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        # Entered first, so that the process is killed before it is waited for.
        waiting = self._cleanup.enter_context(ExitStack())
        add_to_family = self._cleanup.enter_context(ended_together(scratch))
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                self._command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                bufsize=0,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise Broken(f"cannot run {self._command[0]!r}: {error.strerror}") from error
        self._process = waiting.enter_context(process)
        add_to_family(process.pid)
        self._selector = self._cleanup.enter_context(selectors.DefaultSelector())
        assert process.stdout and process.stderr and process.stdin
        self._stdin = process.stdin
        self._selector.register(process.stdout, selectors.EVENT_READ, "stdout")
        self._selector.register(process.stderr, selectors.EVENT_READ, "stderr")

    def is_idle(self) -> bool:
        """Alive, and with nothing on stdout that would be taken for the next reply."""
        if self._process is None or self._process.poll() is not None:
            return False
        self._read(0)
        return not self._stdout.strip()

    def send(self, line: bytes) -> None:
        self._stdout, self._stderr = bytearray(), b""
        with suppress(BrokenPipeError):
            self._stdin.write(line + b"\n")

    def receive(self, seconds: float) -> bytes:
        """The line that comes back. Raises `Broken`."""
        assert self._process
        deadline, searched = time.monotonic() + seconds, 0
        while self._stdout.find(b"\n", searched) < 0:
            searched = len(self._stdout)
            if searched > _LONGEST_LINE:
                raise Broken(f"broke the protocol: a line of more than {_LONGEST_LINE} bytes")
            if time.monotonic() > deadline:
                raise Broken(f"no answer within {seconds:g} s", timed_out=True)
            # A child may keep the pipes open, so their end is no sign of death.
            if self._process.poll() is not None:
                self._drain()
                if b"\n" not in self._stdout:
                    raise Broken(f"{describe_exit(self._process.returncode)} without an answer")
            else:
                self._read(0.05)
        reply, _, rest = bytes(self._stdout).partition(b"\n")
        self._stdout.clear()
        if rest.strip():
            raise Broken(
                f"broke the protocol: several lines on stdout, starting {reply[:200]!r}; log to stderr"
            )
        return reply

    def stderr(self) -> str:
        if self._process:
            self._drain()
        return "\n".join(self._stderr.decode(errors="replace").strip().splitlines()[-20:])

    def stop(self, patience: float = 0) -> None:
        """With patience, it first gets that many seconds to exit by itself."""
        try:
            if self._process:
                self._drain()
                self._stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(patience)
        finally:
            self._process = None
            self._cleanup.close()

    def _drain(self) -> None:
        # Bounded, because a flood has no end.
        for _ in range(8):
            if not self._read(0):
                break

    def _read(self, seconds: float) -> bool:
        """Whether anything came."""
        for key, _ in (ready := self._selector.select(seconds)):
            data = os.read(key.fd, 2**16)
            if not data:
                self._selector.unregister(key.fileobj)
            elif key.data == "stdout":
                self._stdout += data if self._stdout else data.lstrip()
            else:
                self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
        return bool(ready)


@contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """A cancelled job or a closed terminal must also end the workers, which are in sessions of their own."""
    is_main = threading.current_thread() is threading.main_thread()
    fatal = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    numbers = [number for number in fatal if is_main and signal.getsignal(number) == signal.SIG_DFL]

    def handle_with(handler: Any) -> None:
        for number in numbers:
            signal.signal(number, handler)

    def interrupt(*_: object) -> None:
        # A hang-up often comes twice, and the second must not cut the cleaning short.
        handle_with(lambda *_: None)
        raise KeyboardInterrupt

    handle_with(interrupt)
    try:
        yield
    finally:
        handle_with(signal.SIG_DFL)


def describe_exit(status: int) -> str:
    return (
        f"was killed by signal {-status} ({signal.strsignal(-status)})"
        if status < 0
        else f"exited with status {status}"
    )
