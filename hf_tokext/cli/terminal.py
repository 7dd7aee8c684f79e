"""What commands print: tables, and the lines that close a written folder."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from ..text import printable as printable

if TYPE_CHECKING:
    from ..folders.write import Folder


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left and the others to the right, by their width in a terminal."""
    from rich.cells import cell_len

    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip_longest(*cells, fillvalue="")]
    for first, *others in cells:
        padded = (
            " " * (width + 2 - cell_len(cell)) + cell for cell, width in zip(others, widths[1:], strict=False)
        )
        print((first + " " * (widths[0] - cell_len(first)) + "".join(padded)).rstrip())


def print_folder(folder: "Folder") -> None:
    kind = {"stock": "transformers' own fast class", "fast": "GLMTokenizerFast", "exact": "GLMTokenizer"}
    kind["word"] = "WordTokenizer"
    family = f"{folder.family}, " if folder.family else ""
    path = printable(str(folder.path))
    print(f"Wrote and checked {path}: {family}{folder.size:,} tokens, {kind[folder.auto_class]}.")
    for note in folder.notes:
        print(f"Note: {printable(note)}")
    trust = "" if folder.auto_class == "stock" else ", trust_remote_code=True"
    print(f"Load it with AutoTokenizer.from_pretrained({str(folder.path)!r}{trust})")
