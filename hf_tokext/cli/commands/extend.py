from pathlib import Path
from typing import Annotated

import typer

from .. import corpus_options as co
from ..editing_options import (
    Base,
    Boundaries,
    Eval,
    Evidence,
    Exclude,
    Protect,
    examples,
    print_added,
    print_comparison,
)
from ..options import AutoClass, Family, Output, Overwrite, forward, option, switch
from ..progress import progress_bar
from ..segmenter_options import Segmenter
from ..terminal import print_folder, print_notes, printable

_LISTED_STEPS = 200


@co.corpus_flags()
def extend(
    base: Base,
    output: Output,
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CORPUS]...", help="The text to learn from. Without it, only --words are added."
        ),
    ] = None,
    add: Annotated[
        int | None, option("N", "How many pieces to add. Default: those that can train a row and pay for it.")
    ] = None,
    boundaries: Boundaries = "base",
    protect: Protect = None,
    words: co.Words = None,
    eval_corpus: Eval = None,
    no_punctuation: Annotated[
        bool, switch("--no-punctuation", "Never join punctuation to anything else.")
    ] = False,
    join_digits: Annotated[
        bool, switch("--join-digits", "Let digits into pieces, though the base keeps them apart.")
    ] = False,
    segmenter: Segmenter = None,
    evidence: Evidence = True,
    exclude: Exclude = None,
    review: Annotated[
        Path | None, option("FILE", "Write a table of the new pieces, with their uses and an example each.")
    ] = None,
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Add a list of terms to a tokenizer, or pieces that are learned from a corpus. No old id moves."""
    from ...corpus import read_words
    from ...editing.extend import extend

    texts = read(*corpus) if corpus else None
    held_out = read.whole(eval_corpus)
    protected = read.protected(protect) if protect else None
    terms = read_words(words, encoding=read.encoding) if words else None
    with progress_bar() as progress:
        result = forward(
            extend,
            locals(),
            corpus=texts,
            protect=protected,
            words=terms,
            exclude=read_words(exclude, encoding=read.encoding, flag="--exclude"),
            eval_corpus=held_out,
            punctuation=not no_punctuation,
        )

    co.print_corpus(texts, *(protected.corpora if protected else ()), held_out)
    print_added(result.first_id, result.pieces)
    if terms:
        made = len(terms) - len(result.refused_words)
        print(
            f"{made:,} of {len(terms):,} terms are one token, which took {result.for_words:,} of the pieces."
        )
    for term, reason in result.refused_words.items():
        print(f"  Not one token: {printable(term)} {reason}.")
    if result.steps:
        print(
            f"{len(result.steps):,} are steps toward a term, and can form in other text too: "
            f"{examples(result.steps, _LISTED_STEPS)}"
        )
    if len(result.steps) > _LISTED_STEPS:
        print(
            f"  Those are the first {_LISTED_STEPS}. `hf-tokext vocab {output} --details` lists "
            f"every step and term, at ids {result.first_id} to {result.first_id + result.for_words - 1}."
        )
    print_comparison(result.comparison, seen=None if texts else "the terms")
    for added, tokens in result.alternatives.items():
        print(f"With --add {added}: {tokens:,} ({tokens / result.comparison.tokens_before - 1:+.1%})")
    if review:
        print(f"{printable(str(review))} lists the new pieces. It quotes the corpus; --exclude vetoes any.")
    print_notes(result.notes)
    print_folder(result.folder)
