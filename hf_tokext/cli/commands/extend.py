from typing import Annotated

from .. import corpus_options as co
from ..editing_options import Base, Boundaries, Eval, Protect, print_added, print_comparison
from ..options import AutoClass, Family, Output, Overwrite, forward, option, switch
from ..progress import progress_bar
from ..segmenter_options import Segmenter
from ..terminal import print_folder, print_notes, printable


@co.corpus_flags()
def extend(
    base: Base,
    corpus: co.Corpora,
    add: Annotated[int, option("N", "How many pieces to add.")],
    output: Output,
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
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn new pieces from a corpus and add them to a tokenizer. No old id moves."""
    from ...corpus import read_words
    from ...editing.extend import extend

    texts = read(*corpus)
    held_out = read.whole(eval_corpus)
    protected = read.protected(protect)
    terms = read_words(words, encoding=read.encoding)
    with progress_bar() as progress:
        result = forward(
            extend,
            locals(),
            corpus=texts,
            protect=protected,
            words=terms,
            eval_corpus=held_out,
            punctuation=not no_punctuation,
        )

    co.print_corpus(texts, *protected.corpora, held_out)
    print_added(result.first_id, result.pieces)
    if terms:
        made = len(terms) - len(result.refused_words)
        print(
            f"{made:,} of {len(terms):,} terms are one token, which took {result.for_words:,} of the pieces."
        )
    for term, reason in result.refused_words.items():
        print(f"  Not one token: {printable(term)} {reason}.")
    print_comparison(result.comparison)
    print_notes(result.notes)
    print_folder(result.folder)
