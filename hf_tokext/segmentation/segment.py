"""Cutting a corpus into words, and scoring the cuts against labelled text."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from ..corpus import Corpus, CorpusLike, as_corpus
from ..corpus.batching import batches
from ..errors import Option, TokextError
from ..progress import Progress, as_progress, silent
from ..runtime.segmenters.segmenter import BATCH
from ..text import common_start
from .labelled import Sentence, WordScores, read_labelled, word_scores
from .loading import Dictionary, Matching, SegmenterLike, load_segmenter, read_dictionary

_GOLD = Option("gold")


@dataclass(frozen=True)
class Segmentation:
    """The words that `method` found. `rows` yields a list for each document, and can be read only once.

    Joining a row gives back its document. Iterating over this object iterates over `rows`. `scores` is set
    only if `gold` was given.
    """

    method: str
    rows: Iterator[list[str]]
    scores: WordScores | None = None

    def __iter__(self) -> Iterator[list[str]]:
        return self.rows


def segment(
    corpus: CorpusLike | None = None,
    *,
    method: SegmenterLike | None = None,
    model: str | os.PathLike[str] | None = None,
    dictionary: Dictionary | None = None,
    matching: Matching | None = None,
    gold: str | os.PathLike[str] | None = None,
    encoding: str = "utf-8-sig",
    progress: Progress | bool = silent,
) -> Segmentation:
    """Cut each document into words, or score a segmenter on labelled text.

    The command prints a line for each document. In Python, a blank row of the corpus gives an empty list.

    Args:
        corpus: The text. With `gold`, it defaults to the gold sentences without their spaces.
        method (rule|dict|hmm|jieba|crf|neural): The segmentation method, which by default is that of `model`.
            "hmm", "crf" and "neural" need a model, and "dict" a model or a dictionary. In Python, also a
            function from a text to its words.
        model (DIR): A trained segmenter's folder.
        gold: Labelled text to score the words against: words separated by spaces, or CoNLL-U.
        encoding: The encoding of the file `gold`.

    Example:
        >>> list(hf_tokext.segment(["研究生命"], dictionary=["研究", "生命"]))
        [['研究', '生命']]
    """
    progress = as_progress(progress)
    if dictionary is not None:
        dictionary = read_dictionary(dictionary)
    if model is not None:
        segmenter = load_segmenter(Path(model), dictionary=dictionary, matching=matching)
        if method not in (None, segmenter.method):
            cause = f"{model}: a model for {segmenter.method}, not for {method}. Leave out "
            raise TokextError(cause, Option("method"), ".")
    elif method or dictionary:
        segmenter = load_segmenter(method or "dict", dictionary=dictionary, matching=matching)
    else:
        choices = Option("method", "rule"), ", ", Option("method", "jieba"), " or ", Option("model")
        raise TokextError("no segmenter was named. Pass ", *choices, ".")

    if gold is None:
        if corpus is None:
            raise TokextError("no text was named. Pass a corpus, - for standard input, or ", _GOLD, ".")
        batched = batches(
            _with_blank_rows(as_corpus(corpus), progress), BATCH // 3, lambda text: len(text) + 1
        )
        return Segmentation(segmenter.method, chain.from_iterable(map(segmenter.cut, batched)))
    sentences = read_labelled(gold, encoding=encoding)
    texts = [each.text for each in sentences]
    if corpus is not None:
        texts = _matching_texts(as_corpus(corpus), sentences, gold)
    rows = segmenter.cut(texts)
    scores = word_scores([each.words for each in sentences], rows, segmenter.knows)
    return Segmentation(segmenter.method, iter(rows), scores)


def _with_blank_rows(corpus: Corpus, progress: Progress) -> Iterator[str]:
    """Yields the texts, and an empty one for each row left out, so that output lines match the input."""
    given = 0
    for text in chain(corpus.read(progress, "Segmenting"), [None]):
        skipped = sum(counts.skipped_rows for counts in corpus.counts)
        yield from [""] * (skipped - given)
        given = skipped
        if text is not None:
            yield text


def _matching_texts(corpus: Corpus, sentences: list[Sentence], gold: str | os.PathLike[str]) -> list[str]:
    """Returns the corpus's texts, after checking that each spells its gold sentence."""
    texts: list[str] = []
    cure = "Leave out the corpus, and pass only ", _GOLD, "."
    for text, sentence in zip_longest(corpus, sentences):
        if text is None or sentence is None:
            count = "more" if text else f"{len(texts):,}"
            raise TokextError(f"{gold}: has {len(sentences):,} sentences, and the text has {count}. ", *cure)
        if (letters := "".join(text.split())) != sentence.text:
            at = max(common_start(letters, sentence.text) - 5, 0)
            raise TokextError(
                f"{gold}, line {sentence.line}: spells {sentence.text[at : at + 15]!r} where the text has "
                f"{letters[at : at + 15]!r}. Only whitespace may differ."
            )
        texts.append(text)
    if all(text.split() == each.words for text, each in zip(texts, sentences, strict=True)):
        raise TokextError(f"{gold}: the text has the same spaces, which give the answers away. ", *cure)
    return texts
