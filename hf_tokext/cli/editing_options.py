"""The arguments and the summary lines that the commands which learn, add or remove pieces share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import SOURCE_HELP, option, switch
from .terminal import printable

if TYPE_CHECKING:
    from ..editing.comparison import Comparison

Base = Annotated[str, typer.Argument(metavar="BASE", help=SOURCE_HELP)]
Protect = Annotated[
    list[str] | None,
    option(
        "ascii|none|FILE",
        "The text that keeps its ids: ASCII (the default), none, or every document of a corpus. Repeatable.",
    ),
]
Boundaries = Annotated[
    Literal["base", "words", "phrases"] | None,
    typer.Option(
        help="Where a new piece must end: where the base splits text, at whole words with their combining "
        "marks, or at phrases, which cross spaces and punctuation."
    ),
]
Evidence = Annotated[
    bool | None,
    switch(
        "--evidence/--no-evidence",
        "By default repeats count once, and e-mail addresses, keys and long numbers give no pieces.",
    ),
]
Exclude = Annotated[Path | None, option("FILE", "Strings that no new piece may hold, one on each line.")]
Eval = Annotated[
    str | None, option("CORPUS", "Held-out text, on which to count tokens before and after.", "--eval")
]


def examples(pieces: Sequence[str], limit: int = 8) -> str:
    return printable(" ".join(pieces[:limit])) + (" ..." if len(pieces) > limit else "")


def print_added(first_id: int, pieces: Sequence[str]) -> None:
    print(f"Added {len(pieces):,} pieces, ids {first_id} to {first_id + len(pieces) - 1}: {examples(pieces)}")


def print_comparison(comparison: "Comparison", seen: str | None = None) -> None:
    """Prints the token counts before and after an edit, and a sentence split both ways.

    `seen` is what to call the text that the pieces were chosen from, if that was not a corpus.
    """
    before, after = comparison.tokens_before, comparison.tokens_after
    seen = seen or "seen text (--eval CORPUS gives a fair figure)"
    text = seen if comparison.seen else "the --eval text"
    change = f" ({after / before - 1:+.1%})" if before else ""
    print(f"Tokens on {comparison.characters:,} characters of {text}: {before:,} -> {after:,}{change}")
    for label, pieces in (("before", comparison.pieces_before), ("after", comparison.pieces_after)):
        print(f"  {label:<6} {len(pieces):>3}  {printable(' '.join(pieces))}")
