"""Adding pieces to a vocabulary, from a corpus, a list of terms or both."""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from ..corpus import CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import Option, TokextError, with_flags
from ..learning.boundaries import Boundaries, widen
from ..learning.comparison import Comparison, Sample, compare, count_tokens, read_held_out
from ..learning.editors import require_editable
from ..learning.evidence import Evidence
from ..learning.extender import Extender, worth_note
from ..learning.rules import ProtectedText, Rules
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..segmentation.loading import SegmenterLike, load_segmenter
from ..summaries import FolderResult, added_line, examples, note_lines
from ..vocabulary import Vocabulary
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .additions import Additions
from .review import review_output, review_table
from .terms import with_terms

_LISTED_STEPS = 200


@dataclass(frozen=True)
class Extension(FolderResult):
    """The `folder` that `extend` wrote, its new `pieces` from id `first_id`, and their `comparison`.

    The first `for_words` pieces were added for the listed terms. Among them, `steps` are the intermediate
    merges on the way to a term, which can form in other text too. `refused_words` gives the reason for each
    term that did not become one token. `notes` are cautions for the user. If `extend` chose the number of
    pieces, `alternatives` gives the token count of the compared text with half and with twice as many.
    """

    folder: Folder
    first_id: int
    pieces: tuple[str, ...]
    for_words: int
    refused_words: Mapping[str, str]
    comparison: Comparison
    notes: tuple[str, ...]
    steps: tuple[str, ...]
    alternatives: Mapping[int, int]
    #: The number of listed terms, whether a corpus was given, and the path of the review table, if any.
    terms: int
    had_corpus: bool
    review: Path | None

    def _summary(self) -> Iterator[str]:
        yield added_line(self.first_id, self.pieces)
        if self.terms:
            made = f"{self.terms - len(self.refused_words):,} of {self.terms:,} terms"
            yield f"{made} are one token, which took {self.for_words:,} of the pieces."
        for term, reason in self.refused_words.items():
            yield f"  Not one token: {term} {reason}."
        if self.steps:
            listed = examples(self.steps, _LISTED_STEPS)
            yield f"{len(self.steps):,} are steps toward a term, and can form in other text too: {listed}"
        if len(self.steps) > _LISTED_STEPS:
            yield (
                f"  Those are the first {_LISTED_STEPS}. `hf-tokext vocab {self.path} --details` lists "
                f"every step and term, at ids {self.first_id} to {self.first_id + self.for_words - 1}."
            )
        yield from (
            str(self.comparison).splitlines() if self.had_corpus else self.comparison.lines("the terms")
        )
        for added, tokens in self.alternatives.items():
            yield f"With --add {added}: {tokens:,} ({tokens / self.comparison.tokens_before - 1:+.1%})"
        if self.review:
            yield f"{self.review} lists the new pieces. It quotes the corpus; --exclude vetoes any."
        yield from note_lines(self.notes)
        yield from str(self.folder).splitlines()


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
    evidence: bool = True,
    exclude: Words | None = None,
    list_column: str | None = None,
    review: str | os.PathLike[str] | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Extension:
    """Add a list of terms to a tokenizer, or pieces that are learned from a corpus. No old id moves.

    Pieces are learned by continuing the base's merges, so a smaller extension is a prefix of a larger one
    with the same settings. Without a corpus, `protect` is "none" by default.

    Args:
        corpus: The text to learn from, or the folder that `cluster.CountStep` wrote. Without it, only `words`
            are added.
        add: Exactly how many pieces to add. By default, every piece that is frequent enough to train its
            embedding and to be worth the larger vocabulary.
        punctuation: Let a new piece join punctuation to other characters.
        join_digits: Let a new piece join digits to other characters, even if the base splits them off.
        review: Write a TSV file of the new pieces, with their uses and an example each. It quotes the corpus.

    Example:
        >>> len(hf_tokext.extend("base", "zh.txt", "out", add=50).pieces)
        50
        >>> terms = hf_tokext.extend("base", output="terms", words=["metformin"])
        >>> len(hf_tokext.show(terms, "metformin")[0].ids)
        1
    """
    progress = as_progress(progress)
    if output is None:
        raise TokextError("No output: name the folder to write.")
    _check(corpus, add, words, segmenter, review)
    texts = None if corpus is None else as_corpus(corpus)
    if protect is None:
        protect = "none" if texts is None else "ascii"
    protected = ProtectedText.parse(protect)
    inputs = [texts, words, exclude, *protected.corpora, eval_corpus]
    target = TokenizerOutput(output, "extend", overwrite=overwrite, sources=[base], inputs=inputs)
    table = None if review is None else review_output(review, target.path, [base, *inputs])
    with target, table or nullcontext():
        old = read_vocabulary(base, family=family)
        notes: tuple[str, ...] = ()
        if texts is None and old.byte_level and boundaries != "base":
            boundaries = "base"
            notes = ("Terms need no --boundaries on this base, so its split pattern stays.",)
        widening = widen(old, boundaries, keep_ascii=protected.ascii)
        require_editable(old, "extend")
        terms = read_words(words, column=list_column)
        excluded = read_words(exclude, option="exclude", column=list_column)
        word_segmenter = None if segmenter is None else load_segmenter(segmenter)
        held_out = read_held_out(eval_corpus)
        rules = Rules(
            widening,
            protected,
            Evidence(evidence, excluded),
            punctuation=punctuation,
            join_digits=join_digits,
        )
        rules.evidence.check_terms(terms)
        added = with_terms(widening.vocabulary, terms, rules, alone=texts is None)
        new, for_words, sample = added.vocabulary, len(added.vocabulary) - len(old), Sample()
        notes += (*widening.notes, *excluded.notes)
        others: list[Vocabulary] = []
        if texts is None:
            sample.add(terms)
        elif add is not None and for_words > add:
            cause = f": the terms alone need {for_words:,} pieces. Pass "
            raise TokextError(Option("add", add), cause, Option("add", for_words), " or more.")
        else:
            extender = Extender(new, rules, progress)
            additions = Additions(extender, texts, word_segmenter, sample, review=table is not None)
            try_wider = boundaries == "base" and not segmenter
            with rules.evidence.explaining():
                new, *others = additions.learn(add, for_words, try_wider=try_wider)
            notes = (*rules.evidence.notes(), *notes, *map(with_flags, additions.notes))

        comparison = compare(old, new, held_out, sample)
        compared = held_out or [sample.texts]
        alternatives = {len(each) - len(old): count_tokens(each, compared) for each in others}
        notes += terms.notes + added.notes(new, list(chain(*compared)) if texts or held_out else [])
        if texts is not None and add is None:
            notes += worth_note(1 - comparison.tokens_after / comparison.tokens_before)
        progress("Writing and checking", 0, None)
        if table:
            with table.open() as file:
                file.write(review_table(old, new, additions.reviewed.texts))
        given = {"add": add, "words": len(terms), "punctuation": punctuation, "join_digits": join_digits}
        settings = given | rules.settings | ({"segmenter": word_segmenter.method} if word_segmenter else {})
        folder = target.write(
            new, base=old, settings=settings, corpus=texts and texts.summary(), auto_class=auto_class
        )
        if table:
            table.publish()
    pieces = tuple(map(new.readable, range(len(old), len(new))))
    return Extension(
        folder,
        len(old),
        pieces,
        for_words,
        {term: str(refusal) for term, refusal in added.refused.items()},
        comparison,
        notes,
        added.steps,
        alternatives,
        terms=len(terms),
        had_corpus=texts is not None,
        review=None if review is None else Path(review),
    )


def _check(corpus: object, add: int | None, words: object, segmenter: object, review: object) -> None:
    """Raises if the arguments of `extend` do not fit together."""
    if corpus is None and words is None:
        raise TokextError("Nothing to add: pass a corpus, or a list of terms as ", Option("words"), ".")
    for name, value in {"add": add, "segmenter": segmenter, "review": review}.items():
        if corpus is None and value is not None:
            raise TokextError(Option(name), " needs a corpus. Leave it out to add only the terms.")
    if add is not None and add < 1:
        raise TokextError(Option("add", add), ": pass 1 or more.")
