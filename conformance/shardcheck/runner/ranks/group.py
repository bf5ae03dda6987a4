"""A group of rank processes, and waiting for their replies."""

import linecache
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from shardcheck.contract.protocol import Reply
from shardcheck.runner.families import ended_together
from shardcheck.runner.process import describe_exit
from shardcheck.runner.ranks import rank as rank_module

_POLL_SECONDS = 0.1
# How many looks in a row must find the rest in a collective before they count as stuck there.
_PATIENCE = 5
_COLLECTIVE_FILES = ("distributed_c10d.py", "_functional_collectives.py")


class Group:
    def __init__(self, load: Callable[[], object], size: int, preload: Sequence[str]) -> None:
        # Forking from a server that has imported the libraries saves seconds for every rank.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch.distributed", rank_module.__name__, *preload])
        self._cleanup = ExitStack()
        scratch = tempfile.TemporaryDirectory(prefix="ranks-", ignore_cleanup_errors=True)
        self._folder = Path(self._cleanup.enter_context(scratch))
        add_to_family = self._cleanup.enter_context(ended_together(scratch.name))
        self._connections: list[Connection] = []
        self._processes = []
        for rank in range(size):
            ours, theirs = context.Pipe()
            process = context.Process(target=rank_module.run, args=(load, rank, size, self._folder, theirs))
            process.start()
            assert process.pid
            add_to_family(process.pid)
            theirs.close()
            self._connections.append(ours)
            self._processes.append(process)

    @property
    def is_whole(self) -> bool:
        return all(process.is_alive() for process in self._processes)

    def send(self, rank: int, operation: str, root: Path, answer: Path, **shared: Path) -> None:
        with suppress(OSError):  # `collect` reports the death.
            self._connections[rank].send((operation, root, answer, shared))

    def collect(self, seconds: float) -> dict[int, Reply]:
        """Replies by rank, causes ahead of their effects. A rank left waiting for a peer has none."""
        replies: dict[int, Reply] = {}
        deadline, stuck = time.monotonic() + seconds, 0
        while pending := [rank for rank in range(len(self._processes)) if rank not in replies]:
            statuses = {reply.status for reply in replies.values()}
            ready = wait([self._connections[rank] for rank in pending], _POLL_SECONDS)
            for rank in pending:
                if self._connections[rank] in ready or not self._processes[rank].is_alive():
                    replies = self._receive(rank, replies)
            if ready:
                continue
            if "error" in statuses:
                break
            if time.monotonic() > deadline:
                return replies | self._blame(pending, seconds, statuses <= {"ok"})
            if statuses - {"ok"}:
                stuck = stuck + 1 if all(waits for _, waits in self._whereabouts(pending).values()) else 0
                if stuck == _PATIENCE:
                    break
        return replies

    def close(self) -> None:
        self._cleanup.close()
        for process, connection in zip(self._processes, self._connections, strict=True):
            connection.close()
            process.join()

    def _receive(self, rank: int, replies: dict[int, Reply]) -> dict[int, Reply]:
        with suppress(EOFError, OSError):
            if self._connections[rank].poll():
                return {**replies, rank: self._connections[rank].recv()}
        self._processes[rank].join(5)
        # A death goes first: the errors of its peers follow from it.
        return {rank: Reply("error", describe_exit(self._processes[rank].exitcode or 0)), **replies}

    def _blame(self, pending: list[int], seconds: float, nobody_gave_up: bool) -> dict[int, Reply]:
        places = self._whereabouts(pending)
        hung = [rank for rank in pending if not places[rank][1]] or (pending if nobody_gave_up else [])
        return {
            rank: Reply(
                "error", f"no answer within {seconds:g} s; it is at {places[rank][0]}", timed_out=True
            )
            for rank in hung
        }

    def _whereabouts(self, ranks: list[int]) -> dict[int, tuple[str, bool]]:
        """Where each rank is, and whether that is a wait for its peers."""
        files = {rank: rank_module.stack_file(self._folder, rank) for rank in ranks}
        for rank, path in files.items():
            with suppress(OSError):
                os.truncate(path, 0)
                if pid := self._processes[rank].pid:
                    os.kill(pid, rank_module.STACK_SIGNAL)
        deadline = time.monotonic() + 1
        while not all(map(_frames, files.values())) and time.monotonic() < deadline:
            time.sleep(0.01)
        return {rank: _place(_frames(path)) for rank, path in files.items()}


def _frames(path: Path) -> list[tuple[str, str]]:
    return (
        re.findall(r'File "(.*)", line (\d+) in', path.read_text(errors="replace")) if path.exists() else []
    )


def _place(frames: list[tuple[str, str]]) -> tuple[str, bool]:
    if not frames:
        return "an unknown place", False
    file, line = frames[0]
    in_torch = any(name.endswith(_COLLECTIVE_FILES) for name, _ in frames[:3])
    return f"{file}, line {line}", in_torch or "wait()" in linecache.getline(file, int(line))
