"""The model of a word tokenizer, which runs a word segmenter on each text that it encodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from ..errors import TokextError, require
from ..runtime.segmenters.word_engine import BYTES, WordEngine, pack, unpack
from ..runtime.tokenizer.settings import WORDS_FILE
from ..vocabulary import AddedToken, Model, Piece, PieceType, Vocabulary

_EXTRAS = {"rjieba": "jieba", "pycrfsuite": "crf", "torch": "torch"}


@dataclass(frozen=True)
class WordModel(Model):
    """A vocabulary of whole words, with the `segmenter` that finds them. It cannot be edited."""

    engine = "words"
    file_name = WORDS_FILE
    classes = ("word",)
    algorithm = "word"

    segmenter: bytes = field(repr=False)

    def serialise(self, vocabulary: Vocabulary) -> bytes:
        controls, words = (
            [piece.text for piece in vocabulary.pieces if piece.type is kind]
            for kind in (PieceType.CONTROL, PieceType.NORMAL)
        )
        return pack(controls, words, self.segmenter)

    def canonical_form(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {"segmenter": sha256(self.segmenter).hexdigest()}

    def why_inexact(self, vocabulary: Vocabulary) -> None:
        return None

    def open_engine(self, vocabulary: Vocabulary) -> WordEngine:
        with segmenter_faults(WORDS_FILE):
            return WordEngine(self.serialise(vocabulary))


def require_packages(*names: str) -> None:
    for name in names:
        require(name, extra=_EXTRAS[name], purpose="This segmenter")


@contextmanager
def segmenter_faults(place: object) -> Iterator[None]:
    """Turns errors from runtime/, which cannot import TokextError, into TokextError."""
    try:
        yield
    except ImportError as error:
        require_packages(*{error.name or ""} & _EXTRAS.keys())
        raise
    except ValueError as error:
        raise TokextError(f"{place}: {error}") from None


def word_vocabulary(controls: Sequence[str], words: Sequence[str], segmenter: bytes) -> Vocabulary:
    pieces = (
        *(Piece(text, 0.0, PieceType.CONTROL) for text in controls),
        *(Piece(text, 0.0, PieceType.BYTE) for text in BYTES),
        *map(Piece, words),
    )
    return Vocabulary(pieces, WordModel(segmenter), tuple(AddedToken(*each) for each in enumerate(controls)))


def parse_words(data: bytes) -> Vocabulary:
    try:
        return word_vocabulary(*unpack(data))
    except ValueError as error:
        raise TokextError(str(error)) from None
