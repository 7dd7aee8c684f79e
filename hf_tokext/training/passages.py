"""Splits documents into the words or short passages to train on, with special and listed tokens removed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import regex
from tokenizers import Tokenizer, models

from ..runtime.segmenters.segmenter import Segmenter, spaces_first
from ..runtime.tokenizer.engines import write_placeholders
from .fixed_tokens import Fixed
from .settings import TrainingSettings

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
#: Matches a run of text with the whitespace before it. No piece spans two such runs, so each distinct run
#: needs splitting only once.
_CHUNK = re.compile(r"\s*\S+[\r\n]*|\s+")
#: Unigram's trainer slows down with the length of a run of text that has no spaces.
_UNIGRAM_PASSAGE = 256


def word_pattern(rules: Sequence[str]) -> str:
    """Returns a split pattern that covers any text, and means the same to `regex` and to tokenizers."""
    return "|".join([*rules, *_WORDS])


def passages(documents: Iterable[str], length: int) -> Iterator[str]:
    """Cuts passages of at most `length` characters, ending with a word or a clause where possible."""
    for document in documents:
        start = 0
        while len(document) - start > length:
            ending = _ENDING.search(document, start + length * 3 // 4, start + length)
            end = ending.start() if ending else start + length
            yield document[start:end]
            start = end
        yield document[start:]


class PassageCutter:
    """Turns a batch of passages into the words that are counted.

    The matches of the preset's `keep` patterns are taken out, and counted in `matches`.
    """

    def __init__(self, settings: TrainingSettings, fixed: Fixed, segmenter: Segmenter | None) -> None:
        self.matches: Counter[str] = Counter()
        self._fixed, self._segmenter = fixed, segmenter
        self._keep = regex.compile(f"({'|'.join(settings.keep)})") if settings.keep else None
        self._tokens = sorted([*fixed.controls, *fixed.placeholders], key=len, reverse=True)
        # A regex would slow down with every listed term. Added-token matching finds any number of them in one
        # pass.
        self._terms = Tokenizer(models.WordLevel({"": 0}, ""))
        self._terms.add_tokens(list(fixed.words))
        #: The function that pre-tokenizes the text between special tokens, or one word from the segmenter.
        self.words: Callable[[str], Iterable[str]] = _CHUNK.findall
        if settings.rules:
            self.words = regex.compile(word_pattern(settings.rules)).findall
        elif segmenter or settings.algorithm == "unigram":
            self.words = lambda text: passages([text], _UNIGRAM_PASSAGE)

    def __call__(self, texts: list[str]) -> Iterable[str]:
        texts = self._between_fixed(texts)
        if self._keep:
            rows = [self._keep.split(text) for text in texts]
            self.matches.update(match for row in rows for match in row[1::2])
            texts = [part for row in rows for part in row[::2] if part]
        if self._segmenter:
            texts = [word for row in self._segmenter.cut(texts) for word in spaces_first(row)]
        return chain.from_iterable(map(self.words, texts))

    def _between_fixed(self, texts: list[str]) -> list[str]:
        """Returns the text between special and listed tokens, which are also split off when encoding."""
        if self._fixed.max_blank:
            texts = [write_placeholders(text, self._fixed.max_blank) for text in texts]
        split = re.compile("|".join(map(re.escape, self._tokens))).split
        # Looking for one character is many times faster than running the pattern.
        for start in {token[0] for token in self._tokens}:
            texts = [part for text in texts for part in (split(text) if start in text else (text,)) if part]
        if not self._fixed.words:
            return texts
        return [
            text[start:end]
            for text, found in zip(texts, self._terms.encode_batch(texts), strict=True)
            for token, (start, end) in zip(found.ids, found.offsets, strict=True)
            if not token
        ]
