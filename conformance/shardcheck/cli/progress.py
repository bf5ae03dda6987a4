"""A progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Callable[[str, int | None], Callable[[int], None]]]:
    """Gives a function that starts a stage of so many bytes, and gives the function that advances it.

    A stage with no bytes to count shows how long it has run.
    """
    if not (wanted and sys.stderr.isatty()):
        yield lambda stage, total: lambda count: None
        return
    from rich import progress
    from rich.console import Console

    lead = "{task.description}", progress.BarColumn()
    timed = *lead, progress.TimeElapsedColumn()
    counted = (
        *lead,
        progress.DownloadColumn(True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    # Without soft_wrap, a warning would be wrapped and the file name in it cut in two.
    bar = progress.Progress(
        console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=False
    )

    def start(stage: str, total: int | None) -> Callable[[int], None]:
        for old in bar.task_ids[-1:]:
            bar.update(old, visible=False)
        bar.columns = timed if total is None else counted
        task = bar.add_task(stage, total=total)
        return lambda count: bar.advance(task, count)

    with bar:
        start("Opening", None)
        yield start
