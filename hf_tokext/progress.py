"""How the library reports on long work without printing."""

from collections.abc import Callable

#: Called with the name of a stage, how much of it is done, and its total, or None where that is unknown.
Progress = Callable[[str, int, int | None], None]


def silent(stage: str, done: int, total: int | None) -> None:
    """The progress callback of a caller who passes none."""
