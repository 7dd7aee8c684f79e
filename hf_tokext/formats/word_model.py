"""The model file of a tokenizer that segments when it encodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import TokextError
from ..extras import require
from ..files.reading import read_bytes
from ..runtime.segmenters.word_engine import BYTES, pack, unpack
from ..vocabulary import AddedToken, Piece, PieceType, Vocabulary, WordModel

_EXTRAS = {"rjieba": "jieba", "pycrfsuite": "crf", "torch": "torch"}


def require_packages(*names: str) -> None:
    for name in names:
        require(name, extra=_EXTRAS[name], purpose="This segmenter")


@contextmanager
def segmenter_faults(place: object) -> Iterator[None]:
    """Code that is copied into folders cannot raise our error, nor name our extras."""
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


def read_words_file(path: Path) -> Vocabulary:
    with segmenter_faults(path):
        return word_vocabulary(*unpack(read_bytes(path)))


def words_bytes(vocabulary: Vocabulary) -> bytes:
    assert isinstance(vocabulary.model, WordModel)
    controls, words = (
        [piece.text for piece in vocabulary.pieces if piece.type is kind]
        for kind in (PieceType.CONTROL, PieceType.NORMAL)
    )
    return pack(controls, words, vocabulary.model.segmenter)
