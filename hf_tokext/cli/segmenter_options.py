"""The arguments and the score line of the commands that segment words."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import option

if TYPE_CHECKING:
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


def format_scores(scores: "WordScores") -> str:
    line = f"F1 {scores.f1:.2f}, precision {scores.precision:.2f}, recall {scores.recall:.2f}"
    unseen = "none is unseen"
    if scores.unseen_recall is not None:
        unseen = f"recall {scores.unseen_recall:.2f} on the {scores.unseen:,} unseen ones"
    return f"{line} on {scores.words:,} words; {unseen}."
