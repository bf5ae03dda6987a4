"""The processes that share a command: one, or the ranks that torchrun started."""

import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from shardcheck.contract.errors import InputError, Refusal

T = TypeVar("T")
# A rank with little to do waits for one with terabytes. A dead rank shows at once, as a closed connection.
_PATIENCE = timedelta(days=2)
_JOINING_PATIENCE = timedelta(minutes=10)


@dataclass(eq=False)
class RankGroup:
    rank: int = 0
    size: int = 1
    group: Any = None

    def deal(self, weights: Sequence[int]) -> list[int]:
        """A rank for each weight, so that the loads are about even. Every rank gets the same answer."""
        owners = [0] * len(weights)
        loads = [(0, rank) for rank in range(self.size)]
        for index in sorted(range(len(weights)), key=lambda index: -weights[index]):
            load, owners[index] = loads[0]
            heapq.heapreplace(loads, (load + weights[index] + 1, owners[index]))
        return owners

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. If one rank meets bad input, all raise that error."""
        if self.size == 1:
            return [work()]
        try:
            outcome: T | Exception = work()
        except (InputError, Refusal, OSError) as error:
            outcome = error
        outcomes = self._gather(outcome)
        for each in outcomes:
            if isinstance(each, Exception):
                raise each
        return outcomes

    def own(self, work: Callable[[], T]) -> T:
        """Like `each`, for a result that stays on its rank."""
        results: list[T] = []
        self.each(lambda: results.append(work()))
        return results[0]

    def first(self, work: Callable[[], T]) -> T:
        """Only rank 0 does the work, and all get its result."""
        return self.each(lambda: [work()] if self.rank == 0 else [])[0][0]

    def _gather(self, value: object) -> list[Any]:
        import torch.distributed as dist

        values: list[Any] = [None] * self.size
        try:
            dist.all_gather_object(values, value, group=self.group)
        except RuntimeError as error:
            raise InputError(f"rank {self.rank} lost contact with another rank, and gives up") from error
        return values


@contextmanager
def joined_ranks(alone: bool = False) -> Iterator[RankGroup]:
    """The ranks that a launcher's environment describes, if there is one."""
    launched = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))
    if alone or not launched or os.environ["WORLD_SIZE"] == "1":
        yield RankGroup()
        return
    import torch.distributed as dist

    started_here = not dist.is_initialized()
    try:
        if started_here:
            dist.init_process_group("gloo", timeout=_JOINING_PATIENCE)
        ranks = RankGroup(
            dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=_PATIENCE)
        )
    except (RuntimeError, ValueError) as error:
        hint = "to work without them, pass --one-process"
        raise InputError(
            f"cannot join the ranks that RANK and WORLD_SIZE describe ({error}); {hint}"
        ) from error
    try:
        yield ranks
    finally:
        dist.destroy_process_group(None if started_here else ranks.group)
        # gloo's threads end only with the last reference, and one that outlives Python aborts the process.
        ranks.group = None
