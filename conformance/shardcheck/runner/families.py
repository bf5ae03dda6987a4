"""Ends a process with all that it started, even if the run itself is killed."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

# Descendants inherit this variable, so they can be found even after leaving their process group.
MARK = "SHARDCHECK_WORKER"
# The shell costs nothing while it waits. Its stdin ends only if we die without having stopped it.
_WATCH = 'while read -r pid; do set -- "$@" "$pid"; done; exec "$@"'


@contextmanager
def ended_together(scratch: str) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds a process. Those whose `MARK` is `scratch` belong too.

    They all end on leaving. If this process dies first, a watcher ends them and removes `scratch`.
    """
    pids: list[int] = []
    command = ["/bin/sh", "-c", _WATCH, "sh", sys.executable, "-P", __file__, scratch]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, bufsize=0, start_new_session=True
    ) as watcher:

        def add(pid: int) -> None:
            pids.append(pid)
            assert watcher.stdin
            with suppress(BrokenPipeError):
                watcher.stdin.write(b"%d\n" % pid)

        try:
            yield add
        finally:
            _kill(pids, scratch)
            watcher.kill()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that goes even if this process is killed."""
    with TemporaryDirectory(prefix="shardcheck-", ignore_cleanup_errors=True) as name, ended_together(name):
        yield Path(name)


def _kill(pids: Iterable[int], mark: str) -> None:
    family = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == mark]
    for pid in pids:
        with suppress(psutil.Error):
            head = psutil.Process(pid)
            family += [head, *head.children(recursive=True)]
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    # The scratch folder goes next, so nothing may still be writing to it.
    deadline = time.monotonic() + 2
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


if __name__ == "__main__":
    _kill(map(int, sys.argv[2:]), sys.argv[1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
