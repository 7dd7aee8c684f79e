"""The base class of word segmenters, and the three that need no training: rules, a dictionary and jieba."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from ..tokenizer.engines import package
from .lexicon import Lexicon
from .text_arrays import FLAG, HAN, NUMERAL, SYMBOL, Text

#: Separates the texts of a batch. It is wider than any feature's window, so texts do not affect each other.
GAP = "\n\n\n"
#: The most characters that are cut at once. A longer text is taken in parts, which bounds memory.
BATCH = 100_000
_LAST_PAUSE = re.compile(r".*(?:[。！？；]|\s)", re.DOTALL)


class Segmenter:
    """Cuts text into words, and drops no character. A run of whitespace is a word of its own.

    Example:
        >>> hf_tokext.load_segmenter("jieba")("今天下雨")
        ['今天', '下雨']
    """

    method = ""
    #: The packages that the method needs besides numpy and regex, which come with transformers.
    packages: tuple[str, ...] = ()

    def __init__(
        self,
        counts: Mapping[str, int] | None = None,
        arrays: Mapping[str, np.ndarray] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        #: The words of the training data, with their counts.
        self.lexicon = Lexicon(counts or {})
        #: The segmenter's trained weights, and its options.
        self.arrays = dict(arrays or {})
        self.settings = dict(settings or {})
        #: The user's words, each of which comes out whole.
        self.dictionary = Lexicon({})

    def starts(self, text: Text) -> np.ndarray:
        """Returns True at each character that starts a word. `cut` then applies the forced boundaries."""
        raise NotImplementedError

    def knows(self, word: str) -> bool:
        """Says whether the word was in the training data or is in the dictionary."""
        return word in self.lexicon.counts or word in self.dictionary.counts

    def with_dictionary(self, counts: Mapping[str, int]) -> Segmenter:
        """Returns a copy that keeps these words whole. `counts` maps each word to its frequency."""
        other = copy(self)
        other.dictionary = Lexicon({**self.dictionary.counts, **counts})
        return other

    def __call__(self, text: str) -> list[str]:
        return self.cut([text])[0]

    def cut(self, texts: Sequence[str]) -> list[list[str]]:
        """Returns the words of each text. One call for many texts is far faster than a call for each."""
        if isinstance(texts, str):
            raise TypeError("Pass a list of texts, not one string.")
        rows: list[list[str]] = [[] for _ in texts]
        for batch in _batches(texts):
            text = joined(part for _, part in batch)
            if self.dictionary.counts:
                self.dictionary.impose(text)
            starts = (self.starts(text) & ~text.never) | text.must
            sizes = np.array([len(part) for _, part in batch])
            ends = np.cumsum(sizes + len(GAP))
            starts[ends] = starts[ends - sizes] = True
            places, string = np.flatnonzero(starts), text.string
            bounds = places.tolist()
            words = [string[start:end] for start, end in zip(bounds, bounds[1:])]
            firsts, lasts = np.searchsorted(places, [ends - sizes, ends]).tolist()
            for (row, _), first, last in zip(batch, firsts, lasts):
                rows[row] += words[first:last]
        return rows


def joined(texts: Iterable[str]) -> Text:
    return Text(GAP.join(["", *texts, ""]))


def _batches(texts: Sequence[str]) -> Iterator[list[tuple[int, str]]]:
    batch, size = [], 0
    for row, text in enumerate(texts):
        start = 0
        while start < len(text):
            end = start + BATCH
            if end < len(text) and (pause := _LAST_PAUSE.match(text, end - BATCH // 2, end)):
                end = pause.end()
            batch.append((row, text[start:end]))
            size += len(batch[-1][1]) + len(GAP)
            start = end
            if size >= BATCH // 2:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def starts_of(words: Sequence[str]) -> np.ndarray:
    sizes = np.fromiter(map(len, words), np.int64, len(words))
    starts = np.zeros(sizes.sum(), bool)
    starts[np.cumsum(sizes) - sizes] = True
    return starts


def spaces_first(words: Iterable[str]) -> Iterator[str]:
    """Attaches a single space to the word after it. Otherwise each space would cost a token."""
    space = ""
    for word in words:
        word, space = space + word, ""
        if word[-1] == " ":
            word, space = word[:-1], " "
        if word:
            yield word
    if space:
        yield space


class Rule(Segmenter):
    method = "rule"

    def starts(self, text: Text) -> np.ndarray:
        script, before = (np.where(kinds == NUMERAL, HAN, kinds) for kinds in (text.kinds, text.kinds_before))
        return ((script != before) | (script == SYMBOL) | (script == FLAG)) & ~text.alphanumeric


class Dict(Segmenter):
    method = "dict"

    def starts(self, text: Text) -> np.ndarray:
        return self.lexicon.starts(text, self.settings["matching"])


class Jieba(Segmenter):
    method = "jieba"
    packages = ("rjieba",)

    def starts(self, text: Text) -> np.ndarray:
        return starts_of(package("rjieba").cut(text.string))

    def knows(self, word: str) -> bool:
        return super().knows(word) or package("rjieba").has_word(word)
