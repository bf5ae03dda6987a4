"""Runs commands, each in a new process. A Python command is forked from here, with its imports done.

This file is run by the command's own interpreter, which may be older than ours and lack our packages.
No case ever runs in this process, so no case leaves anything in it. One JSON object a line, each way:

    {"op": "exec", "words": [...], "timeout": S}                 -> {"status": N}, null after a timeout
    {"op": "fork", "words": [...], "timeout": S, "startup": S}   -> the same, and "imported": whether it did
    {"op": "preload", "stage": DIR}                              -> {"loaded": N}, of the last fork's imports
"""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import json
import os
import runpy
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# In a fork whose command has ended, its exit status.
_STATUS: list[int] = []


class ImportLog:
    """In a fork, notes each import as it starts. It finds nothing, so the import goes on as usual."""

    def __init__(self, path: Path) -> None:
        self._path, self._pid = path, os.getpid()

    def find_spec(self, name: str, *_: object) -> None:
        names = [frame.f_code.co_name for frame in _frames() if "importlib" in frame.f_code.co_filename]
        # Asking whether a module exists is no import.
        if os.getpid() == self._pid and names[:2] == ["_find_spec", "_find_and_load_unlocked"]:
            is_outermost = "_load_unlocked" not in names
            entry = [
                name,
                {"environ": dict(os.environ), "path": [*map(str, sys.path)]} if is_outermost else None,
            ]
            with suppress(OSError), self._path.open("a") as log:
                print(json.dumps(entry), file=log)


class DependsOnTheCase(BaseException):
    """Stops a module that must be imported afresh for each case."""


class Preloader:
    """Imports what a fork imported, in the same order and under the same environment and path."""

    def __init__(self) -> None:
        self._tried: set[str] = set()
        self._own_package = ""
        self._standard = sysconfig.get_path("stdlib")

    def replay(self, log: Path, own_package: str, stage: str) -> int:
        self._own_package, before, failed = own_package, len(sys.modules), True
        state: dict[str, Any] = {"environ": {}, "path": sys.path}
        with self._guarding():
            for name, outermost in map(json.loads, log.read_text().split("\n")[:-1]):
                state, parent = outermost or state, name.rpartition(".")[0]
                if (
                    (outermost or failed)
                    and name not in self._tried
                    and (not parent or parent in sys.modules)
                ):
                    with _imitating(state, stage), suppress(BaseException):
                        importlib.import_module(name)
                self._tried.add(name)
                # What a module that cannot be kept imports may still be.
                failed = name not in sys.modules if outermost else failed
        return len(sys.modules) - before

    def knows(self, log: Path) -> bool:
        return all(json.loads(line)[0] in self._tried for line in log.read_text().split("\n")[:-1])

    @contextmanager
    def _guarding(self) -> Iterator[None]:
        """The command's own modules may not read arguments, or make what its forks would share or lose."""
        watched = {name: self._guard(getattr(list, name)) for name in ("__iter__", "__len__", "__contains__")}
        item = self._guard(list.__getitem__)
        watched["__getitem__"] = lambda words, at: list.__getitem__(words, 0) if at == 0 else item(words, at)
        places = [(threading.Thread, "start"), (tempfile, "mkdtemp"), (tempfile, "_mkstemp_inner")]
        originals = [(owner, name, getattr(owner, name)) for owner, name in places]
        # A module may keep a reference to this list, so it stays, and each fork fills it.
        sys.argv = type("list", (list,), watched)(sys.argv[:1])
        for owner, name, original in originals:
            setattr(owner, name, self._guard(original))
        try:
            yield
        finally:
            self._own_package = ""
            for owner, name, original in originals:
                setattr(owner, name, original)

    def _guard(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            if self._own_package and self._is_importing_own_module():
                raise DependsOnTheCase
            return function(*arguments, **keywords)

        return guarded

    def _is_importing_own_module(self) -> bool:
        module = next((f.f_globals for f in _frames() if f.f_code.co_name == "<module>"), {})
        file = str(module.get("__file__", self._standard))
        is_library = file.startswith(self._standard) or any(part in file for part in _LIBRARY_FOLDERS)
        name = str(module.get("__name__")).partition(".")[0]
        return name != "__main__" and (not is_library or name == self._own_package)


@contextmanager
def _imitating(state: dict[str, Any], stage: str) -> Iterator[None]:
    """What the command had set by the time of an import is undone afterwards. What the import sets stays."""
    changed = {key: os.environ.get(key) for key, value in state["environ"].items() if os.getenv(key) != value}
    os.environ.update({key: state["environ"][key] for key in changed})
    ours, theirs = [*sys.path], [entry for entry in state["path"] if not entry.startswith(stage)]
    sys.path[:] = theirs
    try:
        yield
    finally:
        sys.path[:] = [entry for entry in sys.path if entry in ours or entry not in theirs]
        for key, value in changed.items():
            os.environ.pop(key, None)
            os.environ.update({} if value is None else {key: value})


def _frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _wait(pid: int, poll: Callable[[], int | None], is_late: Callable[[], bool]) -> int | None:
    """The exit status, or None if it came too late. Its process group does not outlive it."""
    start = time.monotonic()
    while (status := poll()) is None and not is_late():
        time.sleep(min(0.02, 0.001 + (time.monotonic() - start) / 50))
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    while status is None and poll() is None:
        os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)
    return status


def _exec(words: list[str], timeout: float, environment: dict[str, str]) -> dict[str, Any]:
    deadline = time.time() + timeout
    try:
        process = subprocess.Popen(words, env=environment, start_new_session=True)
    except OSError as error:
        return {"error": f"cannot run {words[0]!r}: {error.strerror}"}
    return {"status": _wait(process.pid, process.poll, lambda: time.time() > deadline)}


def _wait_for_fork(pid: int, timeout: float, startup: float, log: Path) -> int | None:
    """Its time counts from its last import, for as long as starting may take."""
    latest = time.time() + startup

    def poll() -> int | None:
        done, status = os.waitpid(pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if done else None

    return _wait(pid, poll, lambda: time.time() > min(log.stat().st_mtime, latest) + timeout)


def serve() -> list[str] | None:
    """In a fork, returns the words that follow `python`."""
    environment, preloader, package = dict(os.environ), Preloader(), "__main__"
    log = Path(tempfile.gettempdir(), "imports.log")
    with os.fdopen(os.dup(0), "rb") as questions, os.fdopen(os.dup(1), "w") as answers:
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        for message in map(json.loads, questions):
            if message["op"] == "exec":
                reply = _exec(message["words"], message["timeout"], environment)
            elif message["op"] == "preload":
                gc.disable()
                reply = {"loaded": preloader.replay(log, package, message["stage"])}
                gc.freeze()
                gc.enable()
                sys.stdout.flush()
            else:
                words: list[str] = message["words"]
                log.write_text("")
                if not (pid := os.fork()):
                    os.setsid()
                    sys.meta_path.insert(0, ImportLog(log))
                    return words
                status = _wait_for_fork(pid, message["timeout"], message["startup"], log)
                # A console script is usually named for its package.
                package = (words[1] if words[0] == "-m" else Path(words[0]).stem).partition(".")[0]
                reply = {"status": status, "imported": not preloader.knows(log)}
            print(json.dumps(reply), file=answers, flush=True)
    return None


def run_as_python(words: list[str], adds_to_path: bool) -> None:
    """As `python WORDS` would."""
    # What the server's modules made, such as a temporary folder, must outlast this fork.
    for finalizer in [*getattr(weakref.finalize, "_registry", ())]:
        finalizer.atexit = False
    first = {"-m": str(Path.cwd()), "-c": ""}.get(words[0], str(Path(words[0]).resolve().parent))
    sys.path[:0] = [first] * adds_to_path
    sys.argv[:] = [words[0], *words[2:]] if words[0] in ("-m", "-c") else words
    sys.argv = [*sys.argv]
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.modules["forkserver"] = sys.modules["__main__"]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(words[1], "<string>", "exec"), vars(main))
    else:
        runpy.run_path(str(Path(words[0]).absolute()), run_name="__main__")


def run_and_exit(words: list[str], adds_to_path: bool) -> None:
    """Python joins threads and calls exit handlers as ever, but does not take every library apart after."""
    try:
        run_as_python(words, adds_to_path)
    except SystemExit as leaving:
        _STATUS.append(leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None))
        raise
    except Exception:
        _STATUS.append(1)
        raise
    _STATUS.append(0)


def _exit_early() -> None:
    if _STATUS and gc.get_freeze_count():
        gc.collect()
        # What was preloaded is frozen, so these are the command's own files.
        for file in [
            *(each for each in gc.get_objects() if issubclass(type(each), io.IOBase)),
            sys.stdout,
            sys.stderr,
        ]:
            with suppress(Exception):
                file.flush()
        os._exit(_STATUS[0] % 256)


if __name__ == "__main__":
    # Registered first, it is called last.
    atexit.register(_exit_early)
    # Unless told not to, Python has put this file's folder first, where it would put the command's.
    adds_to_path = Path(sys.path[0]).resolve() == Path(__file__).resolve().parent
    del sys.path[:adds_to_path]
    if command := serve():
        run_and_exit(command, adds_to_path)
