"""Measures how words are tokenized, on a sample of short passages. ICU finds words, in Chinese too."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import regex
from icu4py.breakers import WordBreaker

from ..corpus.sampling import Sampler
from .counters import entropy, ratio
from .loading import LoadedTokenizer, Token

SAMPLE_CHARACTERS = 50_000
_PROBED_WORDS = 400
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_LENGTH = 120
_ENDS = re.compile(r"[\n。！？；]|[,，、](?! )|(?= )")
# How far a passage's end may move to reach a space or a punctuation mark.
_REACH = 40


def _end_near(text: str, position: int) -> int:
    if position + _REACH >= len(text):
        return len(text)
    found = _ENDS.search(text, position, position + _REACH)
    return found.end() if found else position


class Passages:
    """A sample of passages in random order, so that any prefix of it is a uniform sample too."""

    def __init__(self, characters: int) -> None:
        self._sampler = Sampler(characters, draw=np.random.default_rng(0).random)

    def add(self, texts: list[str]) -> None:
        for text in texts:
            ends = [_end_near(text, start + _LENGTH) for start in range(0, len(text), _LENGTH)]
            self._sampler.add(text[start:end] for start, end in pairwise([0, *ends]))

    def __iter__(self) -> Iterator[str]:
        return filter(str.strip, self._sampler.shuffled())


class Word(NamedTuple):
    row: int
    start: int
    end: int


def _covering(tokens: list[Token], start: int, end: int) -> list[Token]:
    first = bisect_right(tokens, start, key=lambda token: token.end)
    return tokens[first : bisect_left(tokens, end, key=lambda token: token.start)]


def _inner_cuts(tokens: list[Token], start: int, end: int) -> list[int]:
    return [max(token.start - start, 0) for token in _covering(tokens, start, end)[1:]]


class WordSample:
    """Passages cut into words once, so that every tokenizer is measured on the same words."""

    def __init__(self, passages: Iterable[str]) -> None:
        self.texts = list(passages)
        self.words: list[Word] = []
        #: The frequency of each word, and of each space or punctuation mark between words.
        self.segments: Counter[str] = Counter()
        for row, text in enumerate(self.texts):
            for start, end in WordBreaker(text, "").segments():
                self.segments[text[start:end]] += 1
                if any(map(str.isalnum, text[start:end])):
                    self.words.append(Word(row, start, end))

    def metrics(self, tokenizer: LoadedTokenizer) -> dict[str, float | None]:
        tokens = tokenizer.tokens(self.texts)
        covering = [_covering(tokens[row], start, end) for row, start, end in self.words]
        total = sum(map(len, tokens))
        unknown = sum(any(token.id == tokenizer.unknown for token in each) for each in covering)
        whole = sum(len(each) == 1 and each[0].id != tokenizer.unknown for each in covering)
        return {
            "tokens_per_word": total / len(covering) if covering else None,
            "unk_word_share": ratio(unknown, len(covering)),
            "single_token_word_share": ratio(whole, len(covering)),
            "continuation_share": ratio(sum(len(each[1:]) for each in covering), total) if covering else None,
            "consistency": self._consistency(tokenizer, tokens),
            "information_kept": self._information(tokenizer),
        }

    def _consistency(self, tokenizer: LoadedTokenizer, tokens: list[list[Token]]) -> float | None:
        long = [word for word in self.words if word.end - word.start > 1]
        kept = []
        probes = [
            (word, list(self._variants(word)))
            for word in islice(long, 0, None, -(-len(long) // _PROBED_WORDS) or 1)
        ]
        results = iter(tokenizer.tokens([text for _, variants in probes for text, _ in variants]))
        for (row, start, end), variants in probes:
            alone, *others = [_inner_cuts(next(results), at, at + end - start) for _, at in variants]
            kept += [each == alone for each in (*others, _inner_cuts(tokens[row], start, end))]
        return ratio(sum(kept), len(kept))

    def _variants(self, word: Word) -> Iterator[tuple[str, int]]:
        """Yields texts that contain the word, each with the word's offset. The first is the word alone."""
        text = self.texts[word.row][word.start : word.end]
        space, marks = ("", "（）。") if _UNSPACED.match(text) else (" ", "().")
        yield space + text, len(space)
        yield marks[0] + text + marks[1], 1
        yield space + text + marks[2], len(space)
        swapped = text[0].swapcase() + text[1:]
        if swapped != text and len(swapped) == len(text):
            yield space + swapped, len(space)

    def _information(self, tokenizer: LoadedTokenizer) -> float | None:
        """Returns I(segment; ids) / H(segment). A segment determines its ids, so the numerator is H(ids)."""
        encodings: Counter[tuple[int, ...]] = Counter()
        for ids, count in zip(tokenizer.encode([*self.segments]), self.segments.values(), strict=True):
            encodings[tuple(ids)] += count
        return ratio(*(entropy(np.array([*counts.values()])) for counts in (encodings, self.segments)))
