"""A vocabulary of words, with the same interface as the other engines."""

from __future__ import annotations

import io
import json
from collections.abc import Container, Sequence

import numpy as np

from ..tokenizer.engines import SPACE
from .segmenter import spaces_first
from .storage import DAMAGE, parse_segmenter

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def pack(controls: Sequence[str], words: Sequence[str], segmenter: bytes) -> bytes:
    """Returns the model file. Ids go to the control tokens, the 256 bytes and the words, in that order."""
    pieces = json.dumps({"controls": controls, "words": words}, ensure_ascii=False).encode()
    file = io.BytesIO()
    np.savez_compressed(
        file, pieces=np.frombuffer(pieces, np.uint8), segmenter=np.frombuffer(segmenter, np.uint8)
    )
    return file.getvalue()


def unpack(model: bytes) -> tuple[list[str], list[str], bytes]:
    try:
        arrays = np.lib.npyio.NpzFile(io.BytesIO(model), allow_pickle=False)
        pieces = json.loads(arrays["pieces"].tobytes())
        return pieces["controls"], pieces["words"], arrays["segmenter"].tobytes()
    except DAMAGE:
        raise ValueError("the file of words is damaged. Copy or download it again.") from None


class WordEngine:
    """Encodes segmented words to ids. An unknown word falls back to characters, and then to bytes."""

    def __init__(self, model: bytes) -> None:
        controls, words, segmenter = unpack(model)
        self._segmenter = parse_segmenter(segmenter)
        self._pieces = [*controls, *BYTES, *words]
        self._indices = {piece: index for index, piece in enumerate(self._pieces)}
        self._first_byte = len(controls)
        # Keys hold real spaces, so that a literal ▁ in the input is not taken for one.
        self._words = {word.replace(SPACE, " "): self._indices[word] for word in words}
        self.size = len(self._pieces)

    def encode(self, texts: list[str], *, verbatim: bool = False) -> list[list[int]]:
        rows, known = [], self._words
        for words in self._segmenter.cut(texts):
            ids = []
            for word in spaces_first(words):
                if word in known:
                    ids.append(known[word])
                else:
                    ids += self._spelled(word)
            rows.append(ids)
        return rows

    def _spelled(self, word: str) -> list[int]:
        ids, known = [], self._words
        for part in fallback(word, known):
            ids += [known[part]] if part in known else [self._first_byte + byte for byte in part.encode()]
        return ids

    def piece(self, index: int) -> str:
        return self._pieces[index]

    def index(self, piece: str) -> int | None:
        return self._indices.get(piece)


def fallback(word: str, known: Container[str]) -> Sequence[str]:
    """Splits an unknown word into its leading space and a known word, or else into characters."""
    return (" ", word[1:]) if word[0] == " " and word[1:] in known else word
