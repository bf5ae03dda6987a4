"""The life of one rank."""

import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from shardcheck.contract.protocol import Reply
from shardcheck.runner import calling

# Asks a rank to write its stack, which works even while it is blocked in C.
STACK_SIGNAL = signal.SIGUSR1
_DECLARED = (
    "features",
    "grades",
    "profile",
    "statements",
    "output_dtype",
    "reads",
    "writes",
    "models",
    "drops",
    "head_multiple",
)


def stack_file(folder: Path, rank: int) -> Path:
    return folder / f"stack-{rank}"


def run(load: Callable[[], Any], rank: int, world_size: int, folder: Path, connection: Connection) -> None:
    import torch
    import torch.distributed as dist

    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL, stack_file(folder, rank).open("ab"), all_threads=False)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    try:
        dist.init_process_group(
            "gloo", init_method=f"file://{folder / 'store'}", rank=rank, world_size=world_size
        )
        instance = calling.instantiate(declared := load())
    except Exception as error:
        connection.send(Reply("error", f"did not start: {error}"))
        return
    # The cases were chosen by what the class declares, before there was any instance.
    if late := [key for key in _DECLARED if getattr(instance, key, None) != getattr(declared, key, None)]:
        connection.send(Reply("unsupported", f"set `{late[0]}` on the class, not on its instance"))
        return
    calling.flush_output()
    connection.send(Reply("ok"))
    while True:
        try:
            operation, root, answer, shared = connection.recv()
        except EOFError:
            return
        reply = calling.call(instance, operation, root, answer, rank=rank, world_size=world_size, **shared)
        calling.flush_output()
        connection.send(reply)
