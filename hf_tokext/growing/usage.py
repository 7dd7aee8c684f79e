"""Counts of the tokens that a vocabulary gives for some text."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np

from ..formats.bytelevel import is_text, to_bytes
from ..formats.encoder import Encoder, flat
from ..learning.counting import blocks
from ..vocabulary import PieceType, Vocabulary


@dataclass(frozen=True)
class Usage:
    """How many `characters` were encoded into how many `tokens`, and how many of those were `unknown`.

    `fallback` counts byte tokens, and byte-level pieces that hold only part of a character.
    """

    characters: int = 0
    tokens: int = 0
    unknown: int = 0
    fallback: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def tokens_per_character(self) -> float:
        return self.tokens / (self.characters or 1)

    @property
    def unknown_rate(self) -> float:
        return self.unknown / (self.tokens or 1)

    @property
    def fallback_rate(self) -> float:
        return self.fallback / (self.tokens or 1)


class Meter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.encode = Encoder(vocabulary).encode
        kinds = np.array([piece.type for piece in vocabulary.entries])
        self._unknown, self._fallback = kinds == PieceType.UNKNOWN, kinds == PieceType.BYTE
        if vocabulary.byte_level:
            added = {token.id for token in vocabulary.added}
            for index in np.flatnonzero(kinds == PieceType.NORMAL).tolist():
                self._fallback[index] = index not in added and not is_text(
                    to_bytes(vocabulary.entries[index].text)
                )

    def usage(self, texts: list[str], ids: np.ndarray) -> Usage:
        return Usage(
            sum(map(len, texts)), len(ids), int(self._unknown[ids].sum()), int(self._fallback[ids].sum())
        )

    def measure(self, texts: Iterable[str]) -> Usage:
        return sum((self.usage(batch, flat(self.encode(batch))) for batch in blocks(texts)), Usage())
