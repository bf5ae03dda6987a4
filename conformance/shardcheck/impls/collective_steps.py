"""Steps that the ranks of a distributed wrapper take together. Every rank must call them."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from shardcheck.contract.errors import Unsupported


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
