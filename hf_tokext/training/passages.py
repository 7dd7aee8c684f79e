"""Cuts documents into what a trainer may see: short passages, without the fixed tokens."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import regex
from tokenizers import Tokenizer, models

from ..progress import Progress
from ..runtime.segmenters.segmenter import Segmenter, spaces_first
from ..runtime.tokenizer.engines import write_placeholders
from .fixed_tokens import Fixed

#: The split patterns for text that no rule of a preset matches: a word with the space or punctuation mark
#: before it, a number, punctuation, and whitespace.
_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+",
    r" ?\p{N}+",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"\s+(?= \S)",
    r"\s+",
)
_ENDING = re.compile(r"(?<=\S)(?=\s)|(?<=[。，！？；、])(?=\w)")


def word_pattern(rules: Sequence[str]) -> str:
    """Matches all of any text, and means the same to the regex module and to tokenizers."""
    return "|".join([*rules, *_WORDS])


def word_finder(rules: Sequence[str]) -> Callable[[str], list[str]]:
    return regex.compile(word_pattern(rules)).findall


def passages(documents: Iterable[str], length: int) -> Iterator[str]:
    """At most `length` characters each, ending where a word or a clause does if there is one."""
    for document in documents:
        start = 0
        while len(document) - start > length:
            ending = _ENDING.search(document, start + length * 3 // 4, start + length)
            end = ending.start() if ending else start + length
            yield document[start:end]
            start = end
        yield document[start:]


def without_fixed(texts: list[str], fixed: Fixed) -> list[str]:
    """The text between the fixed tokens, which are also split off before the model when encoding."""
    if fixed.max_blank:
        texts = [write_placeholders(text, fixed.max_blank) for text in texts]
    tokens = sorted([*fixed.controls, *fixed.placeholders], key=len, reverse=True)
    split = re.compile("|".join(map(re.escape, tokens))).split
    # Looking for one character is many times faster than running the pattern.
    for start in {token[0] for token in tokens}:
        texts = [part for text in texts for part in (split(text) if start in text else (text,)) if part]
    return list(_between(texts, fixed.words)) if fixed.words else texts


def _between(texts: list[str], words: Sequence[str]) -> Iterator[str]:
    # A pattern would slow down with every word. This finds any number of them in one pass.
    finder = Tokenizer(models.WordLevel({"": 0}, ""))
    finder.add_tokens(list(words))
    for first in range(0, len(texts), 1000):
        batch = texts[first : first + 1000]
        for text, found in zip(batch, finder.encode_batch(batch), strict=True):
            yield from (
                text[start:end]
                for token, (start, end) in zip(found.ids, found.offsets, strict=True)
                if not token
            )


def within_words(texts: list[str], segmenter: Segmenter, progress: Progress) -> list[str]:
    """Each word as a text of its own. Equal words are one object, which saves most of the memory."""
    distinct: dict[str, str] = {}
    words: list[str] = []
    for first in range(0, len(texts), 500):
        progress("Segmenting", first, len(texts))
        for row in segmenter.cut(texts[first : first + 500]):
            words += (distinct.setdefault(word, word) for word in spaces_first(row))
    return words


def count_characters(texts: Sequence[str]) -> Counter[str]:
    counts = np.zeros(0x110000, np.int64)
    for first in range(0, len(texts), 1000):
        points = np.frombuffer("".join(texts[first : first + 1000]).encode("utf-32-le"), np.uint32)
        part = np.bincount(points)
        counts[: len(part)] += part
    return Counter({chr(point): int(counts[point]) for point in np.flatnonzero(counts)})
