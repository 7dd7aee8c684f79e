"""Text as the input to new merges: the base's tokens, the characters that it lacks, and word boundaries."""

from dataclasses import replace

import numpy as np
from tokenizers import AddedToken, Tokenizer, models

from ..formats.encoder import Encoder, flat
from ..vocabulary import BYTE_PIECES, PARKED, SPACE, PieceType, Vocabulary, to_bytes
from .counting import BREAK, END, FIXED
from .editors import WordPieceSplitter
from .pairs import Ints


class Symbols:
    """A symbol is a piece's id, `size` plus the code point of a character that is no piece, or a mark."""

    def __init__(self, vocabulary: Vocabulary, *, one_thread: bool = False) -> None:
        self.size = len(vocabulary)
        self._pieces, self._byte_level = vocabulary.entries, vocabulary.byte_level
        # Each part of a text that is cut would get a leading space from a model that adds one.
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
        return self._pieces[symbol].text if symbol < self.size else chr(symbol - self.size)

    def raw(self, symbol: int) -> bytes:
        """Returns the bytes of the text that a symbol stands for."""
        text = self.spell(symbol)
        return to_bytes(text) if self._byte_level else text.replace(SPACE, " ").encode()

    def encode(self, texts: list[str]) -> Ints:
        """Returns each text's symbols, and an END after it. An added word never merges, so it is FIXED."""
        if self._terms is None:
            return self._encode(texts)
        parts, last = [], []
        for text in texts:
            found = self._terms.encode(text)
            between = [
                text[start:end]
                for token, (start, end) in zip(found.ids, found.offsets, strict=True)
                if not token
            ]
            parts += between or [""]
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
        characters = np.frombuffer(raw.tobytes().decode().encode("utf-32-le"), "<i4")
        symbols[fallback[leads]] = self.size + characters
        rest = FIXED - 1
        symbols[fallback[~leads]] = rest

        ends = np.cumsum([len(row) for row in rows], dtype=np.int64)
        word_starts = word_starts[~np.isin(word_starts, ends)]
        marks = np.repeat([END, BREAK], [len(ends), len(word_starts)])
        symbols = np.insert(symbols, np.concatenate([ends, word_starts]), marks)
        return symbols[symbols != rest]

    def tokens(self, texts: list[str]) -> list[list[list[str]]]:
        """Splits each text into words, and each word into its symbols' texts. No piece crosses a word."""
        found: list[list[list[str]]] = []
        words: list[list[str]] = []
        word: list[str] = []
        for symbol in self.encode(texts).tolist():
            if symbol >= 0:
                word.append(self.spell(symbol))
                continue
            if word:
                words.append(word)
                word = []
            if symbol == END:
                found.append(words)
                words = []
        return found


class WordPieceSymbols(Symbols):
    """The same for WordPiece, in the spelling and with the numbers of `WordPieceSplitter`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.size, self._byte_level = len(vocabulary), False
        self._splitter = WordPieceSplitter(vocabulary)
        self._terms = _term_finder(vocabulary)

    def spell(self, symbol: int) -> str:
        return self._splitter.spell(symbol)

    def _encode(self, texts: list[str]) -> Ints:
        return self._splitter.encode(texts, BREAK, END)


def open_symbols(vocabulary: Vocabulary, *, one_thread: bool = False) -> Symbols:
    if vocabulary.model.is_wordpiece:
        return WordPieceSymbols(vocabulary)
    return Symbols(vocabulary, one_thread=one_thread)


def _term_finder(vocabulary: Vocabulary) -> Tokenizer | None:
    """Builds a tokenizer that finds the added words, and gives the id 0 to the text between them."""
    if not (terms := [AddedToken(**token.entry()) for token in vocabulary.added if not token.special]):
        return None
    finder = Tokenizer(models.WordLevel({"": 0}, ""))
    finder.add_tokens(terms)
    return finder


def _for_counting(vocabulary: Vocabulary) -> Vocabulary:
    """Adds byte fallback, so that ids show missing characters, and disables merges that rank after ours."""
    if vocabulary.byte_level:
        return vocabulary
    pieces = tuple(
        piece._replace(type=PieceType.UNUSED) if piece.score < PARKED and len(piece.text) > 1 else piece
        for piece in vocabulary.pieces
    )
    return vocabulary.model.with_byte_fallback(replace(vocabulary, pieces=pieces))
