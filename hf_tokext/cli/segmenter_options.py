"""The arguments and the score line of the commands that segment words."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import option
from .terminal import printable

if TYPE_CHECKING:
    from ..corpus.terms import Terms
    from ..segmentation.scores import WordScores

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
