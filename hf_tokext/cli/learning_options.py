"""The arguments and summary lines of the commands that learn or remove pieces, or segment words."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import SOURCE_HELP, option, switch
from .terminal import printable

if TYPE_CHECKING:
    from ..corpus.terms import Terms
    from ..extending.comparison import Comparison
    from ..segmentation.labelled import WordScores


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


LABELLED_HELP = "Labelled text: words separated by spaces, or CoNLL-U."

Segmenter = Annotated[
    str | None,
    option(
        "METHOD_OR_DIR", "Learn pieces only within the words of rule, jieba or a folder from train-segmenter."
    ),
]
Dictionary = Annotated[
    Path | None, option("FILE", "Words that must come out whole: WORD [COUNT] [TAG] on each line.")
]
Matching = Annotated[
    Literal["forward", "backward", "bidirectional", "probable"] | None,
    typer.Option(
        help="How dict matches: the longest words, or the likeliest by their counts. Default: forward."
    ),
]


def read_dictionary(path: Path | None, encoding: str) -> "Terms | None":
    """Reads --dictionary, and says on standard error which of its lines were left out or shortened."""
    from ..corpus.terms import read_terms

    words = read_terms(path, encoding, "--dictionary") if path else None
    for note in words.notes if words else ():
        print(printable(note), file=sys.stderr)
    return words


def format_scores(scores: "WordScores") -> str:
    line = f"F1 {scores.f1:.2f}, precision {scores.precision:.2f}, recall {scores.recall:.2f}"
    unseen = "none is unseen"
    if scores.unseen_recall is not None:
        unseen = f"recall {scores.unseen_recall:.2f} on the {scores.unseen:,} unseen ones"
    return f"{line} on {scores.words:,} words; {unseen}."
