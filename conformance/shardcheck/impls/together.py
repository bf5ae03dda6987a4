"""Steps that the ranks of a distributed wrapper take together. Every rank must call them."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch.distributed as dist

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.request import Request


def pooled(request: Request) -> Request:
    """The request with every rank's files, since a defect can only be recognised in the whole of it."""
    pool = request.output / "pool"
    pool.mkdir(exist_ok=True)
    for path in request.root.iterdir():
        with suppress(FileExistsError):
            if path.is_dir() and not path.is_symlink():
                (pool / path.name).mkdir()
            else:
                os.link(path, pool / path.name, follow_symlinks=False)
    dist.barrier()
    return replace(request, root=pool)


def unanimously(step: Callable[[], object]) -> None:
    """If any rank finds the step unsupported they all do, and none is left waiting in a collective."""
    reason = None
    try:
        step()
    except Unsupported as unsupported:
        reason = unsupported.reason
    reasons: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(reasons, reason)
    if reason := next(filter(None, reasons), None):
        raise Unsupported(reason)


def on_first_rank(step: Callable[[], object]) -> None:
    unanimously(step if dist.get_rank() == 0 else lambda: None)
