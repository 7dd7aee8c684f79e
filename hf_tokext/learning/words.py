"""The counting pass of `train`, which counts a corpus's distinct words in bounded memory."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from .counting import blocks
from .learner import Material
from .pairs import GAP
from .screen import Screen

#: The memory overhead of storing one distinct word, counted in characters.
_WORD_OVERHEAD = 3
#: When the counts outgrow a limit, this share of them is kept.
_THINNING = 0.85
#: Removing repeats is faster on large batches, since the table of text already seen is copied after each.
_BLOCKS_A_BATCH = 2


class Limits(NamedTuple):
    """The most text to learn from, in bytes and in the characters of distinct words.

    Each distinct word is stored once, so their total length determines most of the memory use.
    """

    bytes: float
    distinct_characters: float = math.inf


class WordCounter:
    """Counts the words of a stream, or of a uniform sample of it that stays within `limits`.

    Past a limit, each occurrence that has been counted is kept or dropped at random, and later passages are
    skipped at the same rate. So no text is held, and `share` is the chance that any occurrence is counted.
    """

    def __init__(self, limits: Limits, seed: int) -> None:
        self.words: Counter[str] = Counter()
        self.share = 1.0
        self._limits = limits
        self._draw, self._generator = random.Random(seed).random, np.random.default_rng(abs(seed))
        self._bytes, self._characters = 0.0, 0

    def count(
        self, passages: Iterable[str], cut: Callable[[list[str]], Iterable[str]], screen: Screen | None
    ) -> None:
        """Counts the words that `cut` finds in the passages, after `screen` has removed repeats."""
        batches = blocks(self._sampled(passages))
        while batch := [text for block in islice(batches, _BLOCKS_A_BATCH) for text in block]:
            known = len(self.words)
            self.words.update(cut(screen.passages(batch) if screen else batch))
            self._characters += _size(islice(reversed(self.words), len(self.words) - known))
            self._bytes += len("".join(batch).encode())
            while self._characters > self._limits.distinct_characters:
                self._thin(_THINNING)
            if self._bytes * _THINNING > self._limits.bytes:
                self._thin(self._limits.bytes / self._bytes)
        if self._bytes > self._limits.bytes:
            self._thin(self._limits.bytes / self._bytes)

    def _sampled(self, passages: Iterable[str]) -> Iterator[str]:
        return (text for text in passages if self._draw() < self.share)

    def _thin(self, rate: float) -> None:
        counts = self._generator.binomial(np.fromiter(self.words.values(), np.int64), rate).tolist()
        self.words = Counter(dict(compress(zip(self.words, counts, strict=True), counts)))
        self.share *= rate
        self._bytes *= rate
        self._characters = _size(self.words)


def _size(words: Iterable[str]) -> int:
    return sum(len(word) + _WORD_OVERHEAD for word in words)


def recut(words: Counter[str], cut: Callable[[str], Iterable[str]]) -> Counter[str]:
    """Counts the parts into which `cut` divides each word. It empties `words`, to save memory."""
    parts: dict[str, int] = {}
    while words:
        word, count = words.popitem()
        for part in cut(word):
            parts[part] = parts.get(part, 0) + count
    return Counter(parts)


def _code_points(words: Mapping[str, int]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields the characters of each batch of words in one array, with each word's length and count."""
    texts, counts = iter(words), iter(words.values())
    while batch := list(islice(texts, 20_000)):
        points = np.frombuffer("".join(batch).encode("utf-32-le"), np.uint32)
        lengths = np.fromiter(map(len, batch), np.int64)
        yield points, lengths, np.fromiter(islice(counts, len(batch)), np.int64)


def count_characters(words: Mapping[str, int]) -> Counter[str]:
    """Returns how often each character occurs in the counted words, in the order of their code points."""
    total = np.zeros(0x110000)
    for points, lengths, counts in _code_points(words):
        part = np.bincount(points, np.repeat(counts, lengths))
        total[: len(part)] += part
    return Counter({chr(point): int(total[point]) for point in np.flatnonzero(total)})


def as_material(words: Counter[str], savings: Mapping[str, float]) -> Material:
    """Converts the words into the learner's input. It empties `words`, to save memory.

    `savings` lists the characters that pieces may contain. The value is 0 for one that is already a piece,
    and otherwise the tokens that a piece for it would save at each use. Any other character splits its word
    in two.
    """
    symbols = np.full(0x110000, GAP, np.int32)
    symbols[list(map(ord, savings))] = np.arange(1, len(savings) + 1)
    size = 1 + len(words) + sum(map(len, words))
    cells, weights, start = np.full(size, GAP, np.int32), np.zeros(size, np.int32), 1
    for points, lengths, counts in _code_points(words):
        end = start + len(points) + len(lengths)
        cells[start:end] = np.insert(symbols[points], np.cumsum(lengths), GAP)
        weights[start:end] = np.repeat(counts.clip(max=np.iinfo(np.int32).max), lengths + 1)
        start = end
    words.clear()
    return Material(cells, ["", *savings], np.array([0.0, *savings.values()]), weights=weights)
