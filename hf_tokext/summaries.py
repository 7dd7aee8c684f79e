"""Displays results, as their command's text summary and as HTML in a notebook."""

import os
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import cycle, zip_longest
from pathlib import Path
from typing import Any

from .text import printable, whole_characters

#: The tokens' backgrounds are translucent, so that text can be read on a light page and on a dark one.
_COLOURS = ("#3b82f640", "#f59e0b40", "#10b98140", "#d946ef40")


class Result:
    """A function's result. It prints as its command's summary, and `dataclasses.asdict` gives all of it."""

    def __init_subclass__(cls) -> None:
        # @dataclass would generate a repr that lists thousands of pieces, unless the class itself has one.
        cls.__repr__ = Result.__str__  # type: ignore[assignment, method-assign]

    def _summary(self) -> Iterable[str]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(map(printable, self._summary()))


class WrittenResult(Result):
    """A result that can be used as the `path` that was written."""

    path: Path

    def __fspath__(self) -> str:
        return os.fspath(self.path)


class FolderResult(WrittenResult):
    """A result that can be used as the path of its tokenizer `folder`."""

    folder: Any

    @property
    def path(self) -> Path:  # type: ignore[override]
        return self.folder.path


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_bytes(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


def examples(pieces: Sequence[str], limit: int = 8) -> str:
    return " ".join(pieces[:limit]) + (" ..." if len(pieces) > limit else "")


def added_line(first_id: int, pieces: Sequence[str]) -> str:
    return f"Added {len(pieces):,} pieces, ids {first_id} to {first_id + len(pieces) - 1}: {examples(pieces)}"


def note_lines(notes: Iterable[str]) -> Iterator[str]:
    return (f"Note: {note}" for note in notes)


def table_lines(rows: Sequence[Sequence[str]], *, left: bool = False) -> Iterator[str]:
    """Aligns the first column left, and the others right unless `left`. Han characters take two cells."""
    from rich.cells import cell_len

    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip_longest(*cells, fillvalue="")]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=False))
        padded = (
            cell + gap if left or not column else gap + cell
            for column, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        )
        yield "  ".join(padded).rstrip()


def html_text(text: str) -> str:
    """Escapes text for a notebook, which would also typeset whatever stands between two dollar signs."""
    return escape(printable(text)).replace("$", "<span>$</span>")


def coloured_tokens(pieces: Sequence[str], ids: Sequence[int] = ()) -> str:
    """Draws tokens as HTML, with ids as tooltips, and a count beside a character of several tokens."""
    spans, start = [], 0
    for (text, count), colour in zip(whole_characters(pieces), cycle(_COLOURS)):
        title = " ".join(map(str, ids[start : start + count]))
        number = f"<sub>{count}</sub>" if count > 1 else ""
        spans.append(f'<span style="background:{colour}" title="{title}">{html_text(text)}{number}</span>')
        start += count
    return f'<span style="white-space:pre-wrap;font-family:monospace">{"".join(spans)}</span>'
