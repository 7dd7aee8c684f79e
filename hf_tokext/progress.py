"""Progress reporting for long work, through a callback or a progress bar."""

from collections.abc import Callable
from typing import Any

from .text import printable

#: Called with the name of a stage, how much of it is done, and its total, or None where that is unknown.
Progress = Callable[[str, int, int | None], None]


def silent(stage: str, done: int, total: int | None) -> None:
    """Does nothing. It is the progress callback of a caller who passes none."""


def as_progress(progress: Progress | bool) -> Progress:
    """Returns the callback for a public function's `progress` argument."""
    return progress if callable(progress) else _Bar() if progress else silent


class _Bar:
    """Shows the current stage as a tqdm bar, which also works in a notebook and disappears at the end."""

    def __init__(self) -> None:
        self._stage = ""
        self._bar: Any = None

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        from tqdm.auto import tqdm

        if stage != self._stage:
            if self._bar is not None:
                self._bar.close()
            self._stage = stage
            self._bar = tqdm(desc=printable(stage), total=total, leave=False, unit="", unit_scale=True)
        self._bar.total = total
        self._bar.update(done - self._bar.n)
