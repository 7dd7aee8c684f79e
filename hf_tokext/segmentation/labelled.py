"""Reads text with labelled word boundaries, and scores a segmentation against it."""

import os
import re
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from ..corpus.text import numbered_lines
from ..errors import TokextError

#: If most of a file is in "words" longer than this, it is raw text and not segmented text.
_LONG_WORD = 16
_CONLLU_ROW = re.compile(r"\d+(?:[-.]\d+)?\t.*\t")
_WITH_TAG = re.compile(r".+/[A-Za-z]{1,5}")
_CHARACTER_TAG = re.compile(r"[BMESI](-\w+)?")
_FORMATS = "Put one sentence on each line, with spaces between its words, or pass CoNLL-U."


class Sentence(NamedTuple):
    """A labelled sentence that starts at `line` of its file. No word holds whitespace."""

    line: int
    words: list[str]

    @property
    def text(self) -> str:
        return "".join(self.words)


def read_labelled(path: str | os.PathLike[str], *, encoding: str = "utf-8-sig") -> list[Sentence]:
    lines = list(numbered_lines(path, encoding))
    first = next((line for _, line in lines if line and not line.startswith("#")), "")
    if _CONLLU_ROW.match(first) or os.fspath(path).lower().endswith(".conllu"):
        blocks = (
            _conllu_sentence(path, rows) for full, rows in groupby(lines, lambda row: bool(row[1])) if full
        )
        sentences = [sentence for sentence in blocks if sentence.words]
    else:
        sentences = [Sentence(number, line.split()) for number, line in lines if line]
    if fault := _fault(sentences):
        raise TokextError(f"{path}: {fault}. {_FORMATS}")
    return sentences


def _conllu_sentence(path: str | os.PathLike[str], rows: Iterable[tuple[int, str]]) -> Sentence:
    start, parts, words = 0, range(0), []
    for number, row in rows:
        if row.startswith("#"):
            continue
        if not _CONLLU_ROW.match(row):
            raise TokextError(f"{path}, line {number}: not a CoNLL-U row. Separate its ten fields with tabs.")
        start = start or number
        index, form, _ = row.split("\t", 2)
        # Keep a contraction (row 1-2, "du"). Skip its parts (rows 1 and 2) and empty nodes (row 2.1).
        if "-" in index:
            low, high = map(int, index.split("-"))
            parts = range(low, high + 1)
        elif "." in index or int(index) in parts:
            continue
        words += form.split()
    return Sentence(start, words)


def _fault(sentences: list[Sentence]) -> str | None:
    """Says why the file does not look like segmented text, or returns None if it does."""
    words = [word for sentence in sentences for word in sentence.words]
    if not words:
        return "no text"
    if sum(sentence.text.startswith('{"') for sentence in sentences) * 2 > len(sentences):
        return "JSON lines, not labelled text"
    in_long_words = sum(len(word) for word in words if len(word) > _LONG_WORD and not word.isascii())
    if len(words) == len(sentences) or in_long_words * 2 > sum(map(len, words)):
        return "no word boundaries are marked"
    if sum(bool(_WITH_TAG.fullmatch(word)) for word in words) * 2 > len(words):
        return "the words carry tags, as in word/n"
    if all(len(each.words) == 2 and _CHARACTER_TAG.fullmatch(each.words[1]) for each in sentences):
        return "a character and its tag on each line"
    return None


@dataclass(frozen=True)
class Scores:
    """Precision, recall and F1, in percent."""

    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class WordScores(Scores):
    """Word `precision`, `recall` and `f1`, in percent, on a gold file with `words` words.

    `unseen` of them are out of the segmenter's vocabulary, and `unseen_recall` is the recall on those.
    """

    words: int
    unseen: int
    unseen_recall: float | None

    def __str__(self) -> str:
        unseen = "none is unseen"
        if self.unseen_recall is not None:
            unseen = f"recall {self.unseen_recall:.2f} on the {self.unseen:,} unseen ones"
        scores = f"F1 {self.f1:.2f}, precision {self.precision:.2f}, recall {self.recall:.2f}"
        return f"{scores} on {self.words:,} words; {unseen}."


def agreement(gold: Iterable[Set[object]], found: Iterable[Set[object]]) -> Scores:
    """Scores the agreement over sentences, each given as a set of spans or of boundaries."""
    right = wanted = offered = 0
    for expected, predicted in zip(gold, found, strict=True):
        right += len(expected & predicted)
        wanted += len(expected)
        offered += len(predicted)
    return Scores(
        100 * right / (offered or 1), 100 * right / (wanted or 1), 200 * right / (wanted + offered or 1)
    )


def spans(words: Iterable[str]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate(map(len, words), initial=0)))


def word_scores(
    gold: Sequence[Sequence[str]], found: Iterable[Iterable[str]], knows: Callable[[str], bool]
) -> WordScores:
    """Scores the words that were found. A word is right when both ends are, and spaces are ignored."""
    wanted = list(map(spans, gold))
    offered = [set(spans("".join(word.split()) for word in words if not word.isspace())) for words in found]
    knows = cache(knows)
    unseen = [
        {span for span, word in zip(places, words, strict=True) if not knows(word)}
        for places, words in zip(wanted, gold, strict=True)
    ]
    count = sum(map(len, unseen))
    return WordScores(
        **vars(agreement(map(set, wanted), offered)),
        words=sum(map(len, gold)),
        unseen=count,
        unseen_recall=agreement(unseen, offered).recall if count else None,
    )
