"""Runs commands, each in a new process. A Python command starts once, and is forked for each case.

The command runs here until it first looks at its arguments. Up to then it cannot tell one case from another,
so each fork goes on as a new process would. Of what forks import later, only `_LIBRARIES` are kept.

This file is run by the command's own interpreter, which may be older than ours and lack our packages.
One JSON object a line, each way:

    {"op": "exec", "words": [...], "timeout": S}   -> {"status": N}, null after a timeout
    {"op": "fork", "words": [...], "timeout": S, "startup": S, "same_program": B}
        -> the same, with "saved", the seconds that the fork was spared, and "route" (see `Imports`)
"""

from __future__ import annotations

import atexit
import builtins
import functools
import gc
import importlib.util
import inspect
import io
import itertools
import json
import os
import random
import runpy
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import traceback
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

# They are slow to import, and are often imported late.
_LIBRARIES = ("torch", "transformers")
# What these make would be lost in a fork, or shared by all of them.
_MAKERS = [
    (threading.Thread, "__init__"),
    (subprocess.Popen, "__init__"),
    *((tempfile, name) for name in ("mkdtemp", "mkstemp", "NamedTemporaryFile", "TemporaryFile")),
]
_LIST_METHODS = """
    __add__ __contains__ __delitem__ __eq__ __iadd__ __iter__ __ne__ __repr__ __reversed__
    append clear copy count extend index insert pop remove reverse sort
"""
_STANDARD = sysconfig.get_path("stdlib")
# Unless told not to, Python has put this file's folder first, where it would put the command's.
_ADDS_TO_PATH = Path(sys.path[0]).resolve() == Path(__file__).resolve().parent


class Imports:
    """In a fork, notes what the command imports. The log's time is that of the last import."""

    def __init__(self, log: Path) -> None:
        self._log, self._pid, self._environment = log, os.getpid(), dict(os.environ)
        self._started: list[str] = []
        self._asked: set[str] = set()
        self._import = builtins.__import__
        sys.meta_path.insert(0, self)
        builtins.__import__ = self._ask

    def find_spec(self, name: str, *_: object) -> None:
        self._started.append(name)
        with suppress(OSError):
            os.utime(self._log)

    def _ask(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not _is_library((globals or {}).get("__name__")):
            self._asked.add(f"{name} {fromlist}")
        return self._import(name, globals, locals, fromlist, level)

    def write(self) -> None:
        """Forks that take the same `route` through imports are affected alike by what was imported early."""
        if os.getpid() != self._pid:
            return
        loaded = [name for name in self._started if name in sys.modules]
        route = {name for name in loaded if not _is_library(name)} | self._asked
        route |= {key for key, value in os.environ.items() if self._environment.get(key) != value}
        late = [[name, _origin(name)] for name in loaded if _is_library(name)]
        self._log.write_text(json.dumps({"route": hash(frozenset(route)), "late": late}))


class Server:
    def __init__(self) -> None:
        self._questions, self._answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._messages = map(json.loads, self._questions)
        self._log = Path(os.environ["TMPDIR"], "imports.json")
        self._waiting: dict[str, Any] | None = None
        self._pid, self._born = os.getpid(), time.monotonic()
        self._saved = 0.0
        self._tried: set[str] = set()
        self._files: list[Any] = []
        self._imports: Imports | None = None
        self._status: int | None = None
        # Registered first, it is called last.
        atexit.register(self._exit_early)

    def serve(self) -> None:
        for message in self._messages:
            if message["op"] == "fork":
                self._waiting = message
                return self._run(message["words"]) if message["same_program"] else self._run(self._pause())
            self._reply(_exec(message["words"], message["timeout"]))
        return None

    def _run(self, words: list[str]) -> None:
        sys.argv = self._argv = self._watched([words[0], *_arguments(words)])
        for owner, name in _MAKERS:
            setattr(owner, name, self._pausing(getattr(owner, name), lambda *_: _is_own_code(words)))
        try:
            _run_as_python(words)
            self._status = 0
        except SystemExit as leaving:
            self._status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
            raise
        except Exception:
            self._status = 1
            raise
        finally:
            self._pause()

    def _watched(self, argv: list[str]) -> list[str]:
        """The first word and the length are the same in every case."""
        methods = {
            name: self._pausing(getattr(list, name), lambda _, *at: at[:1] != (0,))
            for name in ("__getitem__", "__setitem__")
        }
        others = {name: self._pausing(getattr(list, name), lambda *_: True) for name in _LIST_METHODS.split()}
        others["__radd__"] = lambda words, other: other + [*words]  # noqa: RUF005
        others["__reduce__"] = lambda words: (list, ([*words],))
        watched: list[str] = type("list", (list,), {**others, **methods})(argv)
        return watched

    def _pausing(self, function: Callable[..., Any], is_due: Callable[..., bool]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if self._waiting and is_due(*arguments) and (words := self._pause()):
                self._argv[1:] = _arguments(words)
            return function(*arguments, **keywords)

        return wrapper

    def _pause(self) -> list[str]:
        """The first call serves for good, and returns in each fork, with its words. Others do nothing."""
        if not self._waiting or os.getpid() != self._pid:
            return []
        first, self._waiting = self._waiting, None
        self._saved = time.monotonic() - self._born
        try:
            return self._fork_for_each(itertools.chain([first], self._messages))
        except BaseException:
            # The command, which is further up the stack, must not catch it and go on.
            traceback.print_exc()
            os._exit(1)

    def _fork_for_each(self, messages: Iterable[dict[str, Any]]) -> list[str]:
        self._freeze()
        late: list[list[str]] = []
        for message in messages:
            self._preload(late)
            self._log.write_text("")
            # Forking would undo the command's own seed.
            seed = random.getstate()
            if not (pid := os.fork()):
                os.setsid()
                random.setstate(seed)
                self._questions.close()
                self._answers.close()
                self._imports = Imports(self._log)
                return [*message["words"]]
            status = _wait_for_fork(pid, message["timeout"], message["startup"], self._log)
            noted = json.loads((status is not None and self._log.read_text()) or "{}")
            late = [each for each in noted.get("late", ()) if each[0] not in self._tried]
            route = f"{noted.get('route')} {bool(late)}" if self._tried else None
            self._reply({"status": status, "saved": self._saved, "route": route})
        os._exit(0)

    def _preload(self, late: list[list[str]]) -> None:
        # If the pause is inside a library, that is only half imported.
        if not late or any(_is_library(frame.f_globals.get("__name__")) for frame in _frames()):
            return
        start, collects = time.monotonic(), gc.isenabled()
        gc.disable()
        for name, origin in late:
            self._tried.add(name)
            with suppress(Exception):
                # The fork may have put another copy on its path.
                if _origin(name) == origin:
                    importlib.import_module(name)
        self._freeze()
        if collects:
            gc.enable()
        self._saved += time.monotonic() - start

    def _freeze(self) -> None:
        """What exists now belongs to every fork, so none may write it twice or clean it away."""
        made = gc.get_objects()
        for finalizer in _of_type(weakref.finalize, made):
            finalizer.atexit = False
        self._files += _of_type(io.IOBase, made)
        _flush(self._files)
        gc.freeze()

    def _exit_early(self) -> None:
        """Python has joined threads and called exit handlers. Taking every library apart would be slow."""
        if self._imports:
            self._imports.write()
            if self._status is not None:
                gc.collect()
                _flush([*self._files, *_of_type(io.IOBase, gc.get_objects())])
                os._exit(self._status % 256)

    def _reply(self, reply: dict[str, Any]) -> None:
        print(json.dumps(reply), file=self._answers, flush=True)


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _origin(module: str) -> str | None:
    """Where its top package is."""
    with suppress(ImportError, ValueError):
        return getattr(importlib.util.find_spec(module.partition(".")[0]), "origin", None)
    return None


def _is_own_code(words: list[str]) -> bool:
    """Whether the module whose body is running is the command's, rather than one that is installed."""
    module = next((frame.f_globals for frame in _frames() if frame.f_code.co_name == "<module>"), {})
    # A console script is usually named for its package.
    own = (words[1] if words[0] == "-m" else Path(words[0]).stem).partition(".")[0]
    file = str(module.get("__file__", _STANDARD))
    is_installed = file.startswith(_STANDARD) or "site-packages" in file or "dist-packages" in file
    return not is_installed or str(module.get("__name__")).partition(".")[0] in ("__main__", own)


def _frames() -> Iterator[types.FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))


def _of_type(kind: type, objects: list[Any]) -> list[Any]:
    # Not `isinstance`, which would run the code of lazy objects.
    kinds = {each for each in set(map(type, objects)) if issubclass(each, kind)}
    return [each for each in objects if type(each) in kinds]


def _flush(files: list[Any]) -> None:
    for file in [*files, sys.stdout, sys.stderr]:
        with suppress(Exception):
            file.flush()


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


def _exec(words: list[str], timeout: float) -> dict[str, Any]:
    deadline = time.time() + timeout
    try:
        process = subprocess.Popen(words, start_new_session=True)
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


def _arguments(words: list[str]) -> list[str]:
    return words[2:] if words[0] in ("-m", "-c") else words[1:]


def _run_as_python(words: list[str]) -> None:
    """As `python WORDS` would."""
    first = {"-m": str(Path.cwd()), "-c": ""}.get(words[0], str(Path(words[0]).resolve().parent))
    sys.path[:0] = [first] * _ADDS_TO_PATH
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.modules["forkserver"] = sys.modules["__main__"]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(words[1], "<string>", "exec"), vars(main))
    else:
        runpy.run_path(str(Path(words[0]).absolute()), run_name="__main__")


if __name__ == "__main__":
    del sys.path[:_ADDS_TO_PATH]
    Server().serve()
