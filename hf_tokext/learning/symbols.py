"""Converts text into the symbols that new merges start from.

A symbol is the id of one of the base's pieces, a number past those ids for a character that the base lacks,
or one of the negative marks below.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import groupby

import numpy as np
from tokenizers import AddedToken, Tokenizer, models

from ..formats.encoder import Encoder, flat
from ..runtime.segmenters.text_arrays import code_points
from ..vocabulary import BYTE_PIECES, PARKED, SPACE, PieceType, Vocabulary, to_bytes
from .editors import marked_ids
from .pairs import Ints
from .screen import SEPARATOR

#: A word boundary, which no piece may cross.
BREAK = -1
#: The end of a document.
END = -2
#: A token that never merges, such as an added token. No piece may cross it either.
FIXED = -3
#: Marks the second and later bytes of a character that the base lacks, until they are dropped.
_DROPPED = -4
_CACHED_WORDS = 1 << 18


class Symbols:
    """Encodes text to symbols for a BPE or Unigram base. An unknown character gets `size` + code point."""

    def __init__(self, vocabulary: Vocabulary, *, one_thread: bool = False) -> None:
        self.size = len(vocabulary)
        self._pieces, self._byte_level = vocabulary.entries, vocabulary.byte_level
        # A model with a dummy prefix would add a space to the text on each side of an added token.
        self._terms = None if vocabulary.model.dummy_prefix else _term_finder(vocabulary)
        probe = _for_counting(vocabulary)
        self._encoder = Encoder(probe, one_thread=one_thread)
        self._symbol = np.arange(len(probe), dtype=np.int32)
        self._symbol[[piece.type != PieceType.NORMAL for piece in probe.entries]] = FIXED
        self._symbol[[token.id for token in probe.added]] = FIXED
        self._byte = np.full(len(probe), -1, np.int16)
        if not probe.byte_level:
            self._byte[[probe.ids[piece.text] for piece in BYTE_PIECES]] = range(256)

    def spell(self, symbol: int) -> str:
        """Returns a symbol's text as the vocabulary spells it."""
        return self._pieces[symbol].text if symbol < self.size else chr(symbol - self.size)

    def decode(self, symbols: Ints) -> tuple[bytes, Ints]:
        """Returns the symbols' text in UTF-8, with SEPARATOR for END, and the offset at which each ends."""

        @cache
        def raw(symbol: int) -> bytes:
            if symbol < 0:
                return {BREAK: b"", END: SEPARATOR, FIXED: b"\n"}[symbol]
            text = self.spell(symbol)
            return to_bytes(text) if self._byte_level else text.replace(SPACE, " ").encode()

        parts = list(map(raw, symbols.tolist()))
        return b"".join(parts), np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)))

    def encode(self, texts: list[str]) -> Ints:
        """Returns the symbols of all the texts in one array, with an END after each text."""
        if self._terms is None:
            return self._encode(texts)
        # Encode the parts between added tokens separately. The END after a part inside a text then becomes
        # FIXED.
        parts, last = [], []
        for text in texts:
            found = self._terms.encode(text)
            spans = zip(found.ids, found.offsets, strict=True)
            parts += [text[start:end] for token, (start, end) in spans if not token] or [""]
            last.append(len(parts) - 1)
        symbols = self._encode(parts)
        symbols[np.delete(np.flatnonzero(symbols == END), last)] = FIXED
        return symbols

    def _encode(self, texts: list[str]) -> Ints:
        rows, word_starts = self._encoder.encode_words(texts)
        ids = flat(rows)
        symbols = self._symbol[ids]

        fallback = np.flatnonzero(self._byte[ids] >= 0)
        raw = self._byte[ids[fallback]].astype(np.uint8)
        leads = raw & 0xC0 != 0x80
        symbols[fallback[leads]] = self.size + code_points(raw.tobytes().decode())
        symbols[fallback[~leads]] = _DROPPED

        ends = np.cumsum([len(row) for row in rows], dtype=np.int64)
        word_starts = word_starts[~np.isin(word_starts, ends)]
        marks = np.repeat([END, BREAK], [len(ends), len(word_starts)])
        symbols = np.insert(symbols, np.concatenate([ends, word_starts]), marks)
        return symbols[symbols != _DROPPED]

    def tokens(self, texts: list[str]) -> list[list[list[str]]]:
        """Splits each text into words, and each word into its symbols' texts. No piece crosses a word."""
        symbols, found = self.encode(texts), []
        for text in np.split(symbols, np.flatnonzero(symbols == END) + 1)[:-1]:
            runs = groupby(text.tolist(), lambda symbol: symbol >= 0)
            found.append([list(map(self.spell, run)) for is_word, run in runs if is_word])
        return found


class WordPieceSymbols(Symbols):
    """The symbols of a WordPiece base, spelled by `to_marked`.

    Words are split by the longest match, as in WordPiece, but a character that the base lacks does not make
    its word unknown. Its symbol is `size` plus twice the code point, plus 1 at the start of a word.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.size, self._byte_level = len(vocabulary), False
        self._terms, self._backend = _term_finder(vocabulary), Encoder(vocabulary).backend
        self._ids = marked_ids(vocabulary)
        self._texts = {index: text for text, index in self._ids.items()}
        self._split_word = lru_cache(_CACHED_WORDS)(lambda word: (*self._matches(f" {word}"), BREAK))

    def spell(self, symbol: int) -> str:
        if symbol < self.size:
            return self._texts[symbol]
        code, starts_word = divmod(symbol - self.size, 2)
        return " " * starts_word + chr(code)

    def _encode(self, texts: list[str]) -> Ints:
        normalizer, pre_tokenizer = self._backend.normalizer, self._backend.pre_tokenizer
        # WordPiece encodes any word longer than this as the unknown token, so new pieces cannot help it.
        longest = self._backend.model.max_input_chars_per_word
        symbols: list[int] = []
        for text in texts:
            text = normalizer.normalize_str(text) if normalizer else text
            for word, _ in pre_tokenizer.pre_tokenize_str(text) if pre_tokenizer else [(text, None)]:
                if 0 < len(word) <= longest:
                    symbols += self._split_word(word)
            symbols.append(END)
        return np.array(symbols, np.int32)

    def _matches(self, word: str) -> Iterator[int]:
        start = 0
        while start < len(word):
            shortest = max(start, 1) + 1
            end = next((e for e in range(len(word), shortest - 1, -1) if word[start:e] in self._ids), None)
            if end is None:
                yield self.size + 2 * ord(word[shortest - 1]) + (start == 0)
            else:
                yield self._ids[word[start:end]]
            start = end or shortest


def open_symbols(vocabulary: Vocabulary, *, one_thread: bool = False) -> Symbols:
    if vocabulary.model.is_wordpiece:
        return WordPieceSymbols(vocabulary)
    return Symbols(vocabulary, one_thread=one_thread)


def _term_finder(vocabulary: Vocabulary) -> Tokenizer | None:
    """Builds a tokenizer that finds the non-special added tokens, and gives the id 0 to all other text."""
    if not (terms := [AddedToken(**token.entry()) for token in vocabulary.added if not token.special]):
        return None
    finder = Tokenizer(models.WordLevel({"": 0}, ""))
    finder.add_tokens(terms)
    return finder


def _for_counting(vocabulary: Vocabulary) -> Vocabulary:
    """Adds byte fallback, so that the ids show which characters the base lacks.

    It also disables the merges that will rank after the new ones, such as LLaMA's runs of spaces.
    """
    if vocabulary.byte_level:
        return vocabulary
    pieces = tuple(
        piece._replace(type=PieceType.UNUSED) if piece.score < PARKED and len(piece.text) > 1 else piece
        for piece in vocabulary.pieces
    )
    return vocabulary.model.with_byte_fallback(replace(vocabulary, pieces=pieces))
