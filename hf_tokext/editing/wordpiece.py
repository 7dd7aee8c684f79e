"""WordPiece in the spelling that the learner needs, where joining two pieces joins their texts.

BERT marks a piece that continues a word, as in "play" and "##ing". Here the start of a word is marked
instead, with a space: " play" and "ing".
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ..formats.encoder import Encoder
from ..vocabulary import PieceType, Vocabulary

_CACHED_WORDS = 1 << 18


def continuing_prefix(vocabulary: Vocabulary) -> str:
    return vocabulary.model.pipeline["model"].get("continuing_subword_prefix", "##")


def to_marked(text: str, prefix: str) -> str:
    return text[len(prefix) :] if text.startswith(prefix) and text != prefix else f" {text}"


def from_marked(text: str, prefix: str) -> str:
    return text[1:] if text.startswith(" ") else prefix + text


def marked_ids(vocabulary: Vocabulary) -> dict[str, int]:
    """The id of each ordinary piece, by its marked text."""
    prefix = continuing_prefix(vocabulary)
    pieces = enumerate(vocabulary.pieces)
    return {to_marked(piece.text, prefix): index for index, piece in pieces if piece.type is PieceType.NORMAL}


class WordPieceSplitter:
    """Longest match first, as WordPiece does, but a missing character stays and the word is not lost.

    Such a character is `len(vocabulary)` plus twice its code point, plus 1 at the start of a word.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._ids, self._size = marked_ids(vocabulary), len(vocabulary)
        self._texts = {index: text for text, index in self._ids.items()}
        self._backend = Encoder(vocabulary).backend
        self._longest = self._backend.model.max_input_chars_per_word
        self._split_word = lru_cache(_CACHED_WORDS)(lambda word: tuple(self._matches(f" {word}")))

    def spell(self, symbol: int) -> str:
        if symbol < self._size:
            return self._texts[symbol]
        code, starts_word = divmod(symbol - self._size, 2)
        return " " * starts_word + chr(code)

    def encode(self, texts: list[str], word_end: int, text_end: int) -> np.ndarray:
        normalizer, pre_tokenizer = self._backend.normalizer, self._backend.pre_tokenizer
        symbols: list[int] = []
        for text in texts:
            text = normalizer.normalize_str(text) if normalizer else text
            for word, _ in pre_tokenizer.pre_tokenize_str(text) if pre_tokenizer else [(text, None)]:
                # A longer word is the unknown token, whatever pieces there are.
                if 0 < len(word) <= self._longest:
                    symbols += self._split_word(word)
                    symbols.append(word_end)
            symbols.append(text_end)
        return np.array(symbols, np.int32)

    def _matches(self, word: str) -> Iterator[int]:
        start = 0
        while start < len(word):
            shortest = max(start, 1) + 1
            end = next((e for e in range(len(word), shortest - 1, -1) if word[start:e] in self._ids), None)
            if end is None:
                yield self._size + 2 * ord(word[shortest - 1]) + (start == 0)
            else:
                yield self._ids[word[start:end]]
            start = end or shortest
