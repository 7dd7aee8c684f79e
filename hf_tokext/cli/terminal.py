"""What commands print: tables, and the lines that close a written folder."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from ..text import printable as printable

if TYPE_CHECKING:
    from ..folders.staging import Folder


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        print(f"Note: {printable(note)}")


def print_table(rows: Sequence[Sequence[str]], *, left: bool = False) -> None:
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
        print("  ".join(padded).rstrip())


def print_folder(folder: "Folder") -> None:
    kind = {"stock": "transformers' own fast class", "fast": "GLMTokenizerFast", "exact": "GLMTokenizer"}
    kind["word"] = "WordTokenizer"
    family = f"{folder.family}, " if folder.family else ""
    path = printable(str(folder.path))
    loaded = kind[folder.auto_class]
    if folder.auto_class != "stock" and not folder.needs_trust:
        loaded = f"{kind['stock']}, or {loaded} with trust"
    print(f"Wrote and checked {path}: {family}{folder.size:,} tokens, {loaded}.")
    print_notes(folder.notes)
    trust = ", trust_remote_code=True" if folder.needs_trust else ""
    print(f"Load it with AutoTokenizer.from_pretrained({str(folder.path)!r}{trust})")
