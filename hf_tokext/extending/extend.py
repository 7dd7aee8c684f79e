"""Adding pieces to a vocabulary, from a corpus, a list of terms or both."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from ..corpus import Corpus, CorpusLike, as_corpus, read_words
from ..corpus.sampling import Sampler
from ..corpus.terms import Words
from ..errors import TokextError
from ..learning.boundaries import Boundaries, widen
from ..learning.comparison import Comparison, Sample, compare, count_tokens, read_held_out
from ..learning.counting import SymbolCounts, count, spelled
from ..learning.editors import open_extender
from ..learning.evidence import Evidence
from ..learning.rules import ProtectedText, Rules
from ..learning.screen import SEPARATOR
from ..learning.symbols import open_symbols
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..runtime.segmenters.segmenter import Segmenter
from ..segmentation.loading import SegmenterLike, load_segmenter
from ..summaries import FolderResult, added_line, examples, note_lines
from ..vocabulary import Vocabulary
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .additions import learn_pieces, learn_worthwhile_pieces, wider_hint, worth_note
from .review import REVIEWED_CHARACTERS, review_output, review_table
from .stored_counts import counts_folder, read_counts
from .terms import with_terms

#: From this share of ASCII characters, protecting ASCII leaves most of a corpus as it was.
MOSTLY_ASCII = 0.8


_LISTED_STEPS = 200


@dataclass(frozen=True)
class Extension(FolderResult):
    """The `folder` that `extend` wrote, its new `pieces` from id `first_id`, and their `comparison`.

    The first `for_words` pieces were added for the terms. Of those, `steps` only lead up to a term, and can
    form in other text too. `refused_words` gives the reason for each term that did not become one token.
    `notes` are cautions for the user. Where `extend` chose how many pieces to add, `alternatives` gives the
    tokens that the compared text takes with half and with twice as many, by the number of pieces added.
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
    #: How many terms were given, whether a corpus was, and the file that lists the new pieces, if any.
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
        add: Exactly how many pieces to add. By default, those that are frequent enough to train an embedding
            row and to pay for it.
        punctuation: Let a new piece join punctuation to other characters.
        join_digits: Let a new piece hold digits that the base keeps apart.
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
    with ExitStack() as outputs:
        target = TokenizerOutput(output, "extend", overwrite=overwrite, sources=[base], inputs=inputs)
        table = None if review is None else review_output(review, target.path, [base, *inputs])
        for each in filter(None, (target, table)):
            outputs.enter_context(each)
        old = read_vocabulary(base, family=family)
        notes: tuple[str, ...] = ()
        if texts is None and old.byte_level and boundaries != "base":
            boundaries = "base"
            notes = ("Terms need no --boundaries on this base, so its split pattern stays.",)
        widening = widen(old, boundaries, keep_ascii=protected.ascii)
        open_extender(widening.vocabulary, "extend")
        terms = read_words(words, column=list_column)
        excluded = read_words(exclude, flag="--exclude", column=list_column)
        word_segmenter = None if segmenter is None else load_segmenter(segmenter)
        held_out = read_held_out(eval_corpus)
        rules = Rules(
            old,
            protected,
            punctuation=punctuation,
            join_digits=join_digits,
            widening=widening,
            evidence=Evidence(evidence, excluded),
        )
        rules.evidence.check_terms(terms)
        added = with_terms(widening.vocabulary, terms, rules, protected.corpora, alone=texts is None)
        new, for_words, sample = added.vocabulary, len(added.vocabulary) - len(old), Sample()
        notes += (*widening.notes, *excluded.notes)
        others: list[Vocabulary] = []
        if texts is None:
            added.require_new()
            sample.add(terms)
        else:
            if add is not None and for_words > add:
                raise TokextError(
                    f"--add {add}: the --words alone need {for_words:,} pieces. "
                    f"Pass --add {for_words} or more."
                )
            learning = _Learning(
                new, for_words, rules, sample, progress, hint=boundaries == "base" and not segmenter
            )
            learning.read(texts, word_segmenter, reviewed=table is not None)
            with rules.evidence.explaining():
                new, *others = learning.worthwhile() if add is None else [learning.exactly(add)]
            notes = (*rules.evidence.notes(), *notes, *learning.notes)

        comparison = compare(old, new, held_out, sample)
        compared = held_out or [sample.texts]
        alternatives = {len(each) - len(old): count_tokens(each, compared) for each in others}
        notes += added.notes(new, list(chain.from_iterable(compared)) if texts or held_out else [])
        if texts is not None and add is None:
            notes += worth_note(1 - comparison.tokens_after / comparison.tokens_before)
        progress("Writing and checking", 0, None)
        if table:
            with table.open() as file:
                file.write(review_table(old, new, learning.reviewed.texts))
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
        if table:
            table.publish()
    pieces = tuple(map(new.readable, range(len(old), len(new))))
    return Extension(
        folder,
        len(old),
        pieces,
        for_words,
        added.refused,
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
        raise TokextError("Nothing to add: pass a corpus, or --words FILE.")
    if corpus is None and (add, segmenter, review) != (None, None, None):
        raise TokextError(
            "--add, --segmenter and --review need a corpus. Leave them out to add only the --words."
        )
    if add is not None and add < 1:
        raise TokextError(f"--add {add}: pass 1 or more.")


class _Learning:
    """Learns pieces from one corpus for `start`, which is the base with `for_words` pieces for the terms.

    Reading fills `sample` for the comparison, `reviewed` for the review, and `notes` for the user. With
    `hint`, a note says if wider boundaries would save clearly more.
    """

    def __init__(
        self,
        start: Vocabulary,
        for_words: int,
        rules: Rules,
        sample: Sample,
        progress: Progress,
        *,
        hint: bool,
    ) -> None:
        self._model = open_extender(start, "extend")
        self._start, self._for_words, self._rules = self._model.vocabulary(), for_words, rules
        self._sample, self._progress, self._hint = sample, progress, hint
        self._symbols = open_symbols(self._start)
        self.reviewed = Sampler(REVIEWED_CHARACTERS)
        self.notes: tuple[str, ...] = ()

    def read(self, corpus: Corpus, segmenter: Segmenter | None, *, reviewed: bool) -> None:
        evidence = self._rules.evidence
        if stored := counts_folder(corpus):
            if segmenter:
                raise TokextError(
                    f"{stored}: these counts mark no words. Leave out --segmenter, or pass the text."
                )
            self._counts, self.notes = read_counts(stored, self._start, corpus, self._sample)
            if reviewed or not evidence.bars_something:
                self.reviewed.add(text for text in evidence.watch(self._spelled(self._counts)) if reviewed)
        else:
            texts = evidence.watch(corpus.read(self._progress, repeats=not evidence.independent))
            texts = self._sample.watch(self.reviewed.watch(texts) if reviewed else texts)
            self._counts = count(self._symbols, texts, segmenter)
        shares = {"pieces were learned from": self._counts.share, "review counts": self.reviewed.share}
        for what, share in shares.items():
            if share < 1:
                self.notes += (f"The {what} an even sample: {share * 100:.3g}% of the corpus.",)
        if self._rules.protects_ascii:
            self.notes += _ascii_note(self._sample.texts)

    def _spelled(self, counts: SymbolCounts) -> Iterable[str]:
        for symbols in counts.batches():
            for raw in spelled(symbols, self._symbols)[0].split(SEPARATOR)[:-1]:
                text = raw.decode(errors="ignore")
                yield text.removeprefix(" ") if self._start.model.dummy_prefix else text

    def exactly(self, add: int) -> Vocabulary:
        """Returns the vocabulary with `add` new pieces, those for the terms included."""
        learn_pieces(
            self._model, self._rules, self._symbols, self._counts, add - self._for_words, self._progress
        )
        self._rules.evidence.require_text()
        self._try_wider_boundaries(add)
        if (found := self._for_words + len(self._model.new)) < add:
            cure = f"Pass --add {found} or less, or more text." if found else "Pass more text, or other text."
            if self._rules.evidence.independent and not self._rules.evidence.notes():
                cure += " --no-evidence also learns from repeats, which may quote private text."
            raise TokextError(
                " ".join([f"--add {add}: this corpus can give {found:,} new pieces.", cure, *self.notes])
            )
        return self._model.vocabulary()

    def worthwhile(self) -> list[Vocabulary]:
        """Returns the vocabulary with the pieces worth adding, and with half and twice as many."""
        model = self._model
        best = learn_worthwhile_pieces(model, self._rules, self._symbols, self._counts, self._progress)
        self._rules.evidence.require_text()
        self._try_wider_boundaries(best)
        if not best and not self._for_words:
            cause = (
                "Extending is not worth it here: no piece occurs often enough to train its row. "
                "Pass more text, or --add N to add the best that there are."
            )
            raise TokextError(" ".join([cause, *self.notes]))
        vocabularies = {}
        for size in sorted({best // 2 or best, best, min(2 * best, len(model.new))}, reverse=True):
            model.undo(size)
            vocabularies[size] = model.vocabulary()
        return [vocabularies.pop(best), *reversed(vocabularies.values())]

    def _try_wider_boundaries(self, add: int) -> None:
        if self._hint and add:
            self.notes += wider_hint(self._start, self._symbols, self._rules, self._sample.texts, add)


def _ascii_note(texts: list[str]) -> tuple[str, ...]:
    text = "".join(texts)
    share = len(text.encode("ascii", "ignore")) / len(text)
    if share < MOSTLY_ASCII:
        return ()
    return (
        f"The corpus is {share:.0%} ASCII, whose ids are protected, so there is little to learn. "
        "--protect none learns from all of it.",
    )
