"""A progress bar on standard error, behind the plain callback that the library takes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..progress import Progress, silent
from .terminal import printable


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show the current stage on one line, and clear it at the end. Quiet where stderr is no terminal."""
    if not sys.stderr.isatty():
        yield silent
        return

    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    current: dict[str, progress.TaskID] = {}

    def update(stage: str, done: int, total: int | None) -> None:
        if stage not in current:
            if current:
                bar.remove_task(current.popitem()[1])
            current[stage] = bar.add_task(printable(stage), total=total)
        bar.update(current[stage], completed=done, total=total)

    with bar:
        yield update
