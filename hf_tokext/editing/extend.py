"""Adding pieces to a vocabulary, from a corpus, a list of terms or both."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..corpus import Corpus, CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import TokextError
from ..folders.locate import Source
from ..folders.read import read_vocabulary
from ..folders.staging import Folder
from ..folders.write import TokenizerOutput
from ..progress import Progress, silent
from ..runtime.segmenters.segmenter import Segmenter
from ..segmentation.loading import SegmenterLike, load_segmenter
from .boundaries import Boundaries, widen
from .comparison import Comparison, Sample, compare, read_held_out
from .counting import SymbolCounts, count
from .editors import Editor, open_extender
from .learner import PieceClass, learn
from .protection import ProtectedText
from .rules import Rules
from .split_terms import split_term_notes
from .stored_counts import counts_folder, read_counts
from .symbols import Symbols, open_symbols
from .terms import add_terms
from .wider_hint import wider_hint

#: From this share of ASCII characters, protecting ASCII leaves most of a corpus as it was.
MOSTLY_ASCII = 0.8


@dataclass(frozen=True)
class Extension:
    """The `folder` that `extend` wrote, its new `pieces` from id `first_id`, and their `comparison`.

    The first `for_words` pieces were added for the terms. Of those, `steps` only lead up to a term, and can
    form in other text too. `refused_words` gives the reason for each term that did not become one token.
    `notes` are cautions for the user.
    """

    folder: Folder
    first_id: int
    pieces: tuple[str, ...]
    for_words: int
    refused_words: Mapping[str, str]
    comparison: Comparison
    notes: tuple[str, ...]
    steps: tuple[str, ...]


def extend(
    base: Source,
    corpus: CorpusLike | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    add: int | None = None,
    boundaries: Boundaries = "base",
    protect: CorpusLike | None = None,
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
    """Add terms, or pieces that are learned from a corpus by continuing the base's merges. No old id moves.

    A smaller extension is a prefix of a larger one with the same settings.

    Args:
        base: The tokenizer to start from: a folder, a model file or a Hub id.
        corpus: The text to learn from, or the folder that `cluster.CountStep` wrote. None adds only `words`.
        output: The folder to write.
        add: Exactly how many pieces to add. A corpus needs it.
        boundaries: Where a piece must end: where the "base" splits text, at whole "words", or at "phrases".
        protect: The text that keeps its ids: "ascii", "none", a corpus, or a list such as ["ascii", path].
            By default "ascii" with a corpus. Terms alone protect nothing: naming a term is consent.
        words: Terms, or a file of them, that must each become one token.
        eval_corpus: Held-out text for the comparison. By default, a sample of `corpus`, or the terms.
        punctuation: Whether a new piece may hold punctuation.
        join_digits: Whether a new piece may hold digits that the base keeps apart.
        segmenter: A word segmenter, or its name or folder. New pieces then stay within its words.
        family: A name from tokenizer_configs/families, where the files do not tell which it is.
        auto_class: Which of our classes AutoTokenizer returns. By default, the fastest exact choice.
        overwrite: Whether a tokenizer that is in `output` may be replaced.
        progress: Called with the stage, the work done and the total.

    Example:
        >>> len(hf_tokext.extend("base", "zh.txt", "out", add=50).pieces)
        50
        >>> "▁metformin" in hf_tokext.extend("base", output="terms", words=["metformin"]).pieces
        True
    """
    output = _checked(corpus, output, add, words, segmenter)
    texts = None if corpus is None else as_corpus(corpus)
    if protect is None:
        protect = "none" if texts is None else "ascii"
    protected = ProtectedText.parse(protect)
    inputs = [texts, words, *protected.corpora, eval_corpus]
    with TokenizerOutput(output, "extend", overwrite=overwrite, sources=[base], inputs=inputs) as target:
        old = read_vocabulary(base, family=family)
        widening = widen(old, boundaries, keep_ascii=protected.ascii)
        model = open_extender(widening.vocabulary, "extend")
        terms = read_words(words)
        word_segmenter = None if segmenter is None else load_segmenter(segmenter)
        held_out = read_held_out(eval_corpus)
        rules = Rules(old, protected, punctuation=punctuation, join_digits=join_digits, widening=widening)

        refused, step_places = add_terms(model, rules, terms, alone=texts is None) if terms else ({}, [])
        for_words, sample = len(model.new), Sample()
        notes = widening.notes + split_term_notes(widening, refused, keep_ascii=protected.ascii)
        if texts is not None and add is not None:
            notes += _learn_from(texts, model, rules, add, word_segmenter, sample, boundaries, progress)
        elif not model.new:
            raise TokextError(" ".join([_nothing_to_add(refused), *notes]))
        else:
            sample.add(terms)

        new = model.vocabulary()
        comparison = compare(old, new, held_out, sample)
        progress("Writing and checking", 0, None)
        settings = {"add": add, "words": len(terms), "punctuation": punctuation, "join_digits": join_digits}
        folder = target.write(
            new,
            base=old,
            settings=settings
            | rules.settings
            | ({"segmenter": word_segmenter.method} if word_segmenter else {}),
            corpus=None if texts is None else texts.summary(),
            auto_class=auto_class,
        )
    pieces = tuple(map(new.readable, range(len(old), len(new))))
    steps = tuple(pieces[index] for index in step_places)
    return Extension(folder, len(old), pieces, for_words, refused, comparison, notes, steps)


def _checked(
    corpus: object, output: str | os.PathLike[str] | None, add: int | None, words: object, segmenter: object
) -> str | os.PathLike[str]:
    """Raises if the arguments of `extend` do not fit together. Returns `output`, which is then not None."""
    if output is None:
        raise TokextError("No output: name the folder to write.")
    if corpus is None and words is None:
        raise TokextError("Nothing to add: pass a corpus and --add N, or --words FILE.")
    if corpus is None and (add is not None or segmenter is not None):
        raise TokextError("--add and --segmenter need a corpus. Leave them out to add only the --words.")
    if corpus is not None and add is None:
        raise TokextError("Pass --add N, the number of pieces to learn from the corpus.")
    if add is not None and add < 1:
        raise TokextError(f"--add {add}: pass 1 or more.")
    return output


def _learn_from(
    corpus: Corpus,
    model: Editor,
    rules: Rules,
    add: int,
    segmenter: Segmenter | None,
    sample: Sample,
    boundaries: Boundaries,
    progress: Progress,
) -> tuple[str, ...]:
    """Fills `model` up to `add` new pieces, and `sample` with some of the corpus. Returns notes."""
    if (for_words := len(model.new)) > add:
        raise TokextError(
            f"--add {add}: the --words alone need {for_words:,} pieces. Pass --add {for_words} or more."
        )
    start = model.vocabulary()
    symbols = open_symbols(start)
    if stored := counts_folder(corpus):
        if segmenter:
            raise TokextError(
                f"{stored}: these counts mark no words. Leave out --segmenter, or pass the text."
            )
        counts, notes = read_counts(stored, start, corpus, sample)
    else:
        counts, notes = count(symbols, sample.watch(corpus.read(progress)), segmenter), ()
    learn_pieces(model, rules, symbols, counts, add, progress)
    del counts
    notes += _ascii_note(sample.texts) if rules.protects_ascii else ()
    if boundaries == "base" and not segmenter:
        notes += wider_hint(start, symbols, rules, sample.texts, add)
    if (found := len(model.new)) < add:
        cure = f"Pass --add {found} or less, or more text." if found else "Pass more text, or other text."
        raise TokextError(
            " ".join([f"--add {add}: this corpus can give {found:,} new pieces.", cure, *notes])
        )
    return notes


def _nothing_to_add(refused: Mapping[str, str]) -> str:
    if not refused:
        return "--words: nothing to add, since every term is one token already."
    term, reason = next(iter(refused.items()))
    return f"--words: nothing to add. {len(refused):,} cannot be one token; the first, {term!r}, {reason}."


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
        lambda piece: PieceClass.FORBIDDEN if piece in model else rules.piece_class(piece),
        evidence,
    )
    while len(model.new) < add and (piece := next(pieces, None)):
        # A new piece can make an unreachable old piece reachable, which the learner does not see.
        # The editor does, and declines the few later pieces that would then never form.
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
