"""A gloo group of any size, for a library that wants the whole world to itself."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessException, start_processes

from shardcheck.contract.errors import Refusal


def on_ranks(world: int, work: Callable[[], object]) -> None:
    """The ranks are forked, since imports take longer than the work. Raises a rank's `Refusal`."""
    with tempfile.TemporaryDirectory(prefix="ranks-") as name:
        try:
            start_processes(_rank, (world, Path(name), work), world, start_method="fork")
        except ProcessException:
            if refusal := min(Path(name).glob("refusal-*"), default=None):
                raise Refusal(refusal.read_text("utf-8")) from None
            raise


def _rank(rank: int, world: int, folder: Path, work: Callable[[], object]) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder / 'store'}", rank=rank, world_size=world)
    try:
        work()
    except Refusal as refusal:
        (folder / f"refusal-{rank}").write_text(refusal.message, "utf-8")
        raise
    dist.barrier()
