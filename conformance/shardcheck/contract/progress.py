"""Counting slow steps on stderr, if that is a terminal."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

T = TypeVar("T")
# Seconds. What ends sooner shows nothing.
PATIENCE = 1.0


@contextmanager
def counting(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the number of steps that are done."""
    due, bar = time.monotonic() + PATIENCE, None

    def reach(done: int) -> None:
        nonlocal bar
        if not bar and time.monotonic() >= due and sys.stderr and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress

            columns = "{task.description}", BarColumn(), MofNCompleteColumn()
            console = Console(stderr=True)
            bar = Progress(
                *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            bar.add_task(what, total=total, completed=done)
            shown.enter_context(bar)
        if bar:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as shown:
        yield reach


def counted(items: Collection[T], what: str) -> Iterator[T]:
    with counting(what, len(items)) as reach:
        for done, item in enumerate(items):
            reach(done)
            yield item
