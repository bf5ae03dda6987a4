"""A progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    """Gives a function that starts a stage of so many bytes, and gives the function that advances it."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda stage, total: lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    columns = (
        "{task.description}",
        BarColumn(),
        DownloadColumn(True),
        TransferSpeedColumn(),
        TimeRemainingColumn(),
    )
    # Without soft_wrap, a warning would be wrapped and the file name in it cut in two.
    bar = Progress(
        *columns, console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=False
    )
    task = bar.add_task("Opening", total=None)

    def start(stage: str, total: int) -> Callable[[int], None]:
        bar.reset(task, description=stage, total=total)
        bar.refresh()
        return lambda count: bar.advance(task, count)

    with bar:
        yield start
