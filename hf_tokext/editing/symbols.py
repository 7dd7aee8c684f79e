"""Text as a base leaves it for new merges: its tokens, the characters it lacks and the ends of words."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import regex

from ..formats.bytelevel import to_bytes
from ..formats.encoder import Encoder
from ..formats.pipeline import load_backend
from ..formats.sentencepiece import with_byte_fallback
from ..formats.tokenizer_json import tokenizer_json
from ..vocabulary import SPACE, Piece, PieceType, PipelineModel, RanksModel, SentencePieceModel, Vocabulary
from .pairs import Ints

#: No piece can cross this place.
BREAK = -1
#: The end of a document.
END = -2
#: LLaMA gives its runs of spaces a score of -1e9, so they merge after every piece that we add.
PARKED = -1e8

_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

#: For each text, its ids; and the places, counted over all of them, of the tokens that start a word.
_Engine = Callable[[list[str]], tuple[list[list[int]], Ints]]


class Symbols:
    """A symbol is a piece's id, `size` plus the code point of a character that is no piece, BREAK or END."""

    def __init__(self, vocabulary: Vocabulary, *, one_thread: bool = False) -> None:
        self.size = len(vocabulary)
        self._pieces, self._byte_level = vocabulary.entries, vocabulary.byte_level
        probe = _spelling_unknowns(vocabulary)
        self._engine = _engine(probe, one_thread)
        self._symbol = np.arange(len(probe), dtype=np.int32)
        self._symbol[[piece.type != PieceType.NORMAL for piece in probe.entries]] = BREAK
        self._symbol[[token.id for token in probe.added]] = BREAK
        self._byte = np.full(len(probe), -1, np.int16)
        if not probe.byte_level:
            self._byte[[probe.ids[name] for name in _BYTES]] = range(256)

    def spell(self, symbol: int) -> str:
        return self._pieces[symbol].text if symbol < self.size else chr(symbol - self.size)

    def raw(self, symbol: int) -> bytes:
        """The bytes of the text that it stands for."""
        text = self.spell(symbol)
        return to_bytes(text) if self._byte_level else text.replace(SPACE, " ").encode()

    def encode(self, texts: list[str]) -> Ints:
        rows, word_starts = self._engine(texts)
        ids = flat(rows)
        symbols = self._symbol[ids]

        fallback = np.flatnonzero(self._byte[ids] >= 0)
        raw = self._byte[ids[fallback]].astype(np.uint8)
        leads = raw & 0xC0 != 0x80
        characters = np.frombuffer(raw.tobytes().decode().encode("utf-32-le"), "<i4")
        symbols[fallback[leads]] = self.size + characters
        rest = END - 1
        symbols[fallback[~leads]] = rest

        ends = np.cumsum([len(row) for row in rows], dtype=np.int64)
        marks = np.repeat([END, BREAK], [len(ends), len(word_starts)])
        symbols = np.insert(symbols, np.concatenate([ends, word_starts]), marks)
        return symbols[symbols != rest]

    def words(self, text: str) -> list[str]:
        """The text, normalised and in the vocabulary's spelling, cut wherever no piece can cross."""
        symbols = self.encode([text])
        parts = np.split(symbols, np.flatnonzero(symbols < 0))
        return [word for part in parts if (word := "".join(map(self.spell, part[part >= 0].tolist())))]


def flat(rows: Sequence[Iterable[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(rows), np.int32)


def _spelling_unknowns(vocabulary: Vocabulary) -> Vocabulary:
    """With byte fallback, so that the ids tell which character is missing, and with no parked merge."""
    if vocabulary.byte_level:
        return vocabulary
    model = vocabulary.model
    if isinstance(model, PipelineModel):
        pipeline = {**model.pipeline, "model": {**model.pipeline["model"], "byte_fallback": True}}
        missing = [Piece(name, 0.0, PieceType.BYTE) for name in _BYTES if name not in vocabulary.ids]
        return replace(vocabulary.with_pieces(missing), model=replace(model, pipeline=pipeline))
    assert isinstance(model, SentencePieceModel)
    pieces = tuple(
        piece._replace(type=PieceType.UNUSED) if piece.score < PARKED and len(piece.text) > 1 else piece
        for piece in vocabulary.pieces
    )
    vocabulary = replace(vocabulary, pieces=pieces)
    return vocabulary if model.byte_fallback else with_byte_fallback(vocabulary)


def _engine(vocabulary: Vocabulary, one_thread: bool) -> _Engine:
    model = vocabulary.model
    if isinstance(model, PipelineModel):
        return _pipeline_engine(vocabulary, one_thread)
    encoder = Encoder(vocabulary, one_thread=one_thread)
    if isinstance(model, RanksModel):
        return _ranks_engine(vocabulary, encoder, regex.compile(model.pattern))
    return lambda texts: (encoder.encode(texts), np.zeros(0, np.int64))


def _pipeline_engine(vocabulary: Vocabulary, one_thread: bool) -> _Engine:
    tokenizer = load_backend(tokenizer_json(replace(vocabulary, added=())))

    def engine(texts: list[str]) -> tuple[list[list[int]], Ints]:
        batches = [[text] for text in texts] if one_thread else [texts]
        encodings = [
            row for batch in batches for row in tokenizer.encode_batch(batch, add_special_tokens=False)
        ]
        words = flat([encoding.word_ids for encoding in encodings])
        return [encoding.ids for encoding in encodings], np.flatnonzero(np.diff(words)) + 1

    return engine


def _ranks_engine(vocabulary: Vocabulary, encoder: Encoder, pattern: "regex.Pattern[str]") -> _Engine:
    sizes = np.array([len(piece.text) for piece in vocabulary.entries])

    def engine(texts: list[str]) -> tuple[list[list[int]], Ints]:
        rows = encoder.encode(texts)
        word_ends = np.cumsum([len(word[0].encode()) for text in texts for word in pattern.finditer(text)])
        return rows, np.flatnonzero(np.isin(np.cumsum(sizes[flat(rows)]), word_ends)) + 1

    return engine
