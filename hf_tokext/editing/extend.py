"""Learning new pieces for a vocabulary from a corpus."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..corpus import MAX_DOCUMENT_BYTES, CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import TokextError
from ..folders.locate import Source
from ..folders.read import read_vocabulary
from ..folders.write import Folder, TokenizerOutput
from ..progress import Progress, silent
from ..segmentation.loading import SegmenterLike, load_segmenter
from .comparison import Comparison, Sample, compare
from .counting import SymbolCounts, count
from .editors import Editor, open_editor
from .learner import Standing, learn
from .rules import Rules
from .stored_counts import counts_folder, read_counts
from .symbols import Symbols
from .terms import add_terms

#: From this share of ASCII characters, protecting ASCII leaves most of a corpus as it was.
MOSTLY_ASCII = 0.8


@dataclass(frozen=True)
class Extension:
    """`pieces` are the new ones, from id `first_id`. The first `for_words` of them are for the terms."""

    folder: Folder
    first_id: int
    pieces: tuple[str, ...]
    for_words: int
    #: The terms that did not become one token, each with its reason.
    refused_words: Mapping[str, str]
    comparison: Comparison
    notes: tuple[str, ...]


def extend(
    base: Source,
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    add: int,
    protect: CorpusLike = "ascii",
    words: Words | None = None,
    eval_corpus: CorpusLike | None = None,
    punctuation: bool = True,
    join_digits: bool = False,
    segmenter: SegmenterLike | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Extension:
    """Write `base` with exactly `add` more pieces, learned from `corpus` by continuing its merges.

    `protect` names the text that keeps its ids: "ascii", "none" or a corpus. Each of `words` becomes one
    token. A smaller extension is a prefix of a larger one with the same settings. `corpus` may be the
    folder that `cluster.CountStep` wrote. With a `segmenter`, pieces are learned only within its words.
    """
    if add < 1:
        raise TokextError(f"--add {add}: pass 1 or more.")
    corpus = as_corpus(corpus)
    inputs = [corpus, words, protect, eval_corpus]
    with TokenizerOutput(output, "extend", overwrite=overwrite, sources=[base], inputs=inputs) as target:
        old = read_vocabulary(base, family=family)
        model = open_editor(old, "extend")
        terms = read_words(words)
        cut = None if segmenter is None else load_segmenter(segmenter)
        # Read now, so that a fault in it shows before the long work.
        held_out = (
            None
            if eval_corpus is None
            else list(as_corpus(eval_corpus).batches(max_bytes=MAX_DOCUMENT_BYTES))
        )
        rules = Rules(old, protect, punctuation=punctuation, join_digits=join_digits)

        refused = add_terms(model, rules, terms) if terms else {}
        for_words = len(model.new)
        if for_words > add:
            raise TokextError(
                f"--add {add}: the --words alone need {for_words:,} pieces. Pass --add {for_words} or more."
            )

        sample = Sample()
        symbols = Symbols(model.vocabulary())
        if stored := counts_folder(corpus):
            if cut:
                raise TokextError(
                    f"{stored}: these counts know no words. Leave out --segmenter, or pass the text."
                )
            counts, notes = read_counts(stored, model.vocabulary(), corpus, sample)
        else:
            counts, notes = count(symbols, sample.watch(corpus.read(progress)), cut), ()
        learn_pieces(model, rules, symbols, counts, add, progress)
        notes += _ascii_note(sample.texts) if rules.protects_ascii else ()
        if (found := len(model.new)) < add:
            cure = f"Pass --add {found} or less, or more text." if found else "Pass more text, or other text."
            raise TokextError(
                " ".join([f"--add {add}: this corpus can give {found:,} new pieces.", cure, *notes])
            )

        new = model.vocabulary()
        comparison = compare(old, new, held_out or [sample.texts], seen=held_out is None)
        progress("Writing and checking", 0, None)
        settings = {"add": add, "words": len(terms), "punctuation": punctuation, "join_digits": join_digits}
        folder = target.write(
            new,
            base=old,
            settings=settings | rules.settings | ({"segmenter": cut.method} if cut else {}),
            corpus=corpus.summary(),
            auto_class=auto_class,
        )
    return Extension(
        folder,
        len(old),
        tuple(map(new.readable, range(len(old), len(new)))),
        for_words,
        refused,
        comparison,
        notes,
    )


def learn_pieces(
    model: Editor,
    rules: Rules,
    symbols: Symbols,
    counts: SymbolCounts,
    add: int,
    progress: Progress = silent,
    *,
    evidence: float = 0,
) -> None:
    """Append to `model` until it has `add` new pieces, or `counts` can give no more."""
    pieces = learn(
        counts,
        symbols.spell,
        lambda piece: Standing.BARRED if piece in model else rules.standing(piece),
        evidence,
    )
    while len(model.new) < add and (piece := next(pieces, None)):
        # A new piece can complete an old one that nothing reached, which the learner does not see.
        # The model does, and declines the few pieces that this cuts off.
        if model.append(piece) and len(model.new) % 100 == 1:
            progress("Learning", len(model.new), add)


def _ascii_note(texts: list[str]) -> tuple[str, ...]:
    text = "".join(texts)
    share = len(text.encode("ascii", "ignore")) / len(text)
    if share < MOSTLY_ASCII:
        return ()
    return (
        f"The corpus is {share:.0%} ASCII, whose ids are protected, so there is little to learn. "
        "--protect none learns from all of it.",
    )
