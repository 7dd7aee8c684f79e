"""The commands that choose or change the size of a vocabulary."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from .options import (
    AutoClass,
    Base,
    Boundaries,
    Corpora,
    Eval,
    Evidence,
    Exclude,
    Family,
    ListColumn,
    Output,
    Overwrite,
    Protect,
    Segmenter,
    option,
    switch,
)
from .runner import Runner, with_runner


@with_runner()
def prune(
    base: Base,
    corpus: Corpora,
    output: Output,
    to: Annotated[int | None, option("N", "Keep exactly N tokens.")] = None,
    unused: Annotated[bool, switch("--unused", "Drop all that the corpus never needs.")] = False,
    remove: Annotated[int | None, option("N", "Drop exactly N pieces, and no single character.")] = None,
    eval_corpus: Eval = None,
    *,
    run: Runner,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Drop the pieces that a corpus needs least, and write the map from old ids to new."""
    from ..pruning.prune import prune

    run(prune)


@with_runner()
def tune(
    corpus: Corpora,
    output: Output,
    base: Annotated[str | None, option("TOKENIZER", "Choose how many pieces to add to this.")] = None,
    hidden_size: Annotated[int, option("H", "The model's width.")] = 768,
    architecture: Annotated[
        Literal["transformer", "rnn", "cnn"],
        typer.Option(help="rnn also tries characters, and cnn short n-grams."),
    ] = "transformer",
    algorithms: Annotated[
        list[str] | None,
        option("NAME", "bpe, byte-bpe, unigram, wordpiece, char or ngram. Repeat it.", "--algorithm"),
    ] = None,
    sizes: Annotated[
        list[int] | None, option("N", "A size, or an addition, to try. Repeat it.", "--size")
    ] = None,
    alpha: Annotated[float | None, option("W", "The cost of a row of the vocabulary.")] = None,
    beta: Annotated[float | None, option("W", "The cost of a token of mean length.")] = None,
    gamma: Annotated[float | None, option("W", "The cost of the unknown rate.")] = None,
    language: Annotated[str | None, option("L", "As in train.")] = None,
    domain: Annotated[str | None, option("D", "As in train.")] = None,
    boundaries: Boundaries = "base",
    protect: Protect = None,
    evidence: Evidence = True,
    exclude: Exclude = None,
    list_column: ListColumn = None,
    *,
    run: Runner,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Search sizes and algorithms on held-out text, and write the best tokenizer."""
    from ..tuning.tune import tune

    run(tune)


@with_runner(without=("weights", "max_documents"))
def merge(
    base: Base,
    donor: Annotated[
        str, typer.Argument(metavar="DONOR", help="The SentencePiece model whose pieces to add.")
    ],
    output: Output,
    classic: Annotated[
        bool, switch("--classic", "The usual recipe exactly: score 0, nothing protected.")
    ] = False,
    protect: Protect = None,
    *,
    run: Runner,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Add the pieces of one SentencePiece model to another. No old id moves."""
    from ..extending.merge import merge

    run(merge)


@with_runner()
def grow(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="The first base, or the last folder that this state wrote.")
    ],
    corpus: Corpora,
    output: Output,
    state: Annotated[Path, option("FILE", "What is carried from run to run. The first run makes it.")],
    max_size: Annotated[int, option("N", "The most tokens in all.")],
    update_at: Annotated[
        float, option("SHARE", "Update once that saves this share of the new text's tokens.")
    ] = 0.005,
    min_count: Annotated[
        int, option("N", "The uses that a piece needs. Repeats in one document count less.")
    ] = 10,
    evict: Annotated[
        bool, switch("--evict", "At the limit, give the ids of little-used additions to new pieces.")
    ] = False,
    boundaries: Boundaries = None,
    protect: Protect = None,
    segmenter: Segmenter = None,
    evidence: Evidence = True,
    exclude: Exclude = None,
    list_column: ListColumn = None,
    *,
    run: Runner,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Watch a new batch of text, and add its frequent new pieces when that pays."""
    from ..growing.grow import grow

    run(grow)
