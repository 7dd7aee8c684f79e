"""What commands print besides a result: their progress, and what they read."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..progress import Progress, silent
from ..summaries import format_bytes, plural, table_lines
from ..text import printable

if TYPE_CHECKING:
    from ..corpus import Corpus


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


def progress_lines() -> Progress:
    """Returns a progress callback for log files, which prints a line for each tenth of each stage."""
    printed = set()

    def update(stage: str, done: int, total: int | None) -> None:
        line = f"{stage}: {10 * done // total * 10}%" if total else stage
        if line not in printed:
            printed.add(line)
            print(printable(line), file=sys.stderr, flush=True)

    return update


def print_corpus(*corpora: "Corpus") -> None:
    """Prints a line for each source, with the columns that were read, and what was left out and why."""
    for counts in [counts for corpus in corpora for counts in corpus.counts]:
        parts = [f"Read {counts.name}: {plural(counts.documents, 'document')}, {format_bytes(counts.bytes)}"]
        if counts.columns:
            parts[0] += f", from {', '.join(map(repr, counts.columns))}"
        parts += [f"header: {header}" if header else "no header" for header in counts.headers[:3]]
        if len(counts.headers) > 3:
            parts.append(f"{len(counts.headers) - 3:,} more headers")
        if counts.repeats:
            parts.append(f"{counts.repeats:,} are repeats, for its weight")
        if counts.skipped:
            parts.append("left out: " + ", ".join(f"{n:,} {why}" for why, n in counts.skipped.items()))
        if counts.cut_short:
            parts.append("stopped at --max-documents")
        print(printable("; ".join(parts)))


def print_table(rows: Iterable[list[str]]) -> None:
    print(*table_lines(list(rows)), sep="\n")
