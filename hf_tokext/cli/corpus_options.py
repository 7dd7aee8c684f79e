"""The arguments of every command that reads a corpus, and the lines that say what was read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .terminal import printable

if TYPE_CHECKING:
    from ..corpus import Corpus

CORPUS_HELP = (
    "A file (txt, jsonl, json, csv, tsv, parquet; compressed too), a folder of them, a saved Dataset, "
    "- for standard input, or a Hub dataset as OWNER/NAME[:CONFIG[:SPLIT]]."
)

Corpora = Annotated[list[str], typer.Argument(metavar="CORPUS...", help=CORPUS_HELP)]
TextColumn = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A column to read; repeat it to join several. Default: text, the columns of ShareGPT, Alpaca or "
        "preference data, or the only one that holds text.",
    ),
]
Documents = Annotated[
    Literal["line", "paragraph", "file"] | None,
    typer.Option(help="What one document of a text file is. Default: line. The others keep the newlines."),
]
Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="The files' encoding, such as gb18030 or utf-16.")
]
Weights = Annotated[
    list[float] | None,
    typer.Option("--weight", metavar="W", help="A corpus's share of the text. Give one for each, in order."),
]
MaxDocuments = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Read only the first N documents of each corpus.")
]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Count a broken record and go on.")]
Words = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Terms that each become one token: one on a line, perhaps with a count and a tag.",
    ),
]

DEFAULT_ENCODING = "utf-8-sig"


def format_bytes(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


def print_corpus(corpus: "Corpus") -> None:
    """One line for each source, with the columns that were read, and everything that was left out and why."""
    for counts in corpus.counts:
        documents = f"{counts.documents:,} document{'s' * (counts.documents != 1)}"
        parts = [f"Read {counts.name}: {documents}, {format_bytes(counts.bytes)}"]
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
