"""Sharing a case out among ranks, and making one answer of theirs."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.protocol import Reply
from shardcheck.forms.conversion import OPERATION
from shardcheck.kit.request import Request
from shardcheck.runner import calling, loading
from shardcheck.runner.ranks.gathering import gather, gather_model
from shardcheck.runner.ranks.group import Group

# The first that any rank gives is the group's.
_PRECEDENCE = ("error", "unsupported", "refused", "ok")


class OnRanks:
    """Keeps one group for each world size, until something goes wrong in it."""

    def __init__(
        self,
        spec: str,
        implementation: Any,
        timeout: float,
        startup: float,
        max_ranks: int,
        load: Callable[[str], object] = loading.load,
    ) -> None:
        """`load` gives each rank its implementation, from `spec`."""
        self.greeting = calling.greet(implementation)
        self._load = partial(load, spec)
        self._timeout, self._startup, self._max_ranks = timeout, startup, max_ranks
        self._preload = [] if ".py:" in spec else [implementation.__module__]
        self._groups: dict[int, Group] = {}

    def ask(self, operation: str, root: Path, output: Path) -> Reply:
        try:
            request = Request.read(root)
            size, owners = _ownership(request)
        except (Refusal, Unsupported) as error:
            return Reply("unsupported", f"cannot be shared out among ranks: {error}")
        is_model = operation == OPERATION
        if size > self._max_ranks:
            return Reply("unsupported", f"needs more than {self._max_ranks} ranks; see --impl-max-ranks")
        with tempfile.TemporaryDirectory(prefix="ranks-", ignore_cleanup_errors=True) as name:
            inputs, outputs = (
                [Path(name, f"{kind}-{rank}") for rank in range(size)] for kind in ("in", "out")
            )
            replies = self._ensure_group(size)
            if started := all(reply.status == "ok" for reply in replies.values()):
                for rank in range(size):
                    if is_model:
                        inputs[rank] = root
                    else:
                        _share(root, inputs[rank], {f for f, ranks in owners.items() if rank not in ranks})
                    outputs[rank].mkdir()
                    self._groups[size].send(
                        rank, operation, inputs[rank], outputs[rank], output=output, whole_root=root
                    )
                replies = self._groups[size].collect(self._timeout)
            statuses = {reply.status for reply in replies.values()}
            if not started or "error" in statuses or len(statuses) > 1 or len(replies) < size:
                self._groups.pop(size).close()
            if statuses != {"ok"}:
                return _worst(replies)
            return (
                gather_model(request.document, replies, outputs, output)
                if is_model
                else gather(replies, outputs, output)
            )

    def stderr(self) -> str:
        return ""

    def close(self) -> None:
        while self._groups:
            self._groups.popitem()[1].close()

    def _ensure_group(self, size: int) -> dict[int, Reply]:
        """The replies to starting up, if a group had to."""
        if size in self._groups:
            if self._groups[size].is_whole:
                return {}
            self._groups.pop(size).close()
        self._groups[size] = Group(self._load, size, self._preload)
        return self._groups[size].collect(self._startup)


def _ownership(request: Request) -> tuple[int, dict[str, set[int]]]:
    """The number of ranks, and which of them stored each payload file."""
    document = request.document
    if "source_ranks" in document:
        return max(document["source_ranks"], document["target_ranks"]), {}
    owners = defaultdict(set)
    for fragment in request.fragments if "fragments" in document else ():
        owners[fragment.payload_file].add(fragment.rank)
    ranks = set().union(
        *owners.values(), (t.rank for t in (request.targets if "targets" in document else ()))
    )
    declared = (document.get(side, {}).get("world_size", 1) for side in ("source_layout", "target_layout"))
    return max(max(ranks, default=0) + 1, *declared), owners


def _share(root: Path, folder: Path, withheld: set[str]) -> None:
    """Hard links keep a FIFO a FIFO, and let the judge see a rank edit its input."""
    folder.mkdir()
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        if name in withheld:
            continue
        if path.is_symlink():
            (folder / name).symlink_to(path.resolve())
        elif path.is_dir():
            (folder / name).mkdir()
        else:
            try:
                os.link(path, folder / name)
            except OSError:
                shutil.copyfile(path, folder / name)


def _worst(replies: dict[int, Reply]) -> Reply:
    def severity(rank: int) -> tuple[int, bool]:
        return _PRECEDENCE.index(replies[rank].status), replies[rank].timed_out

    rank = min(replies, key=severity)
    reply = replies[rank]
    return reply if reply.status == "unsupported" else replace(reply, message=f"rank {rank}: {reply.message}")
