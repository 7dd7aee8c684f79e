"""The single characters of a vocabulary, on which every other piece falls back, and their scripts."""

import re
import unicodedata
from collections import Counter
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..formats.encoder import Encoder
from ..vocabulary import SPACE, PieceType, Vocabulary

#: A corpus uses a script that makes up this share of its letters. Less is a quoted name here and there.
_USED_SHARE = 0.002
_COMMON, _SYMBOLS = "common", "symbols"
_SCRIPT_ALIASES = {"COMBINING": _COMMON, "IDEOGRAPHIC": "CJK"}


@cache
def script(character: str) -> str:
    """The first word of a letter's Unicode name, such as LATIN or CJK. Emoji and the like are "symbols"."""
    category = unicodedata.category(character)
    if category[0] in "LM" or (category == "Nd" and not character.isascii()):
        name = re.sub("^(FULL|HALF)WIDTH ", "", unicodedata.name(character, _SYMBOLS))
        word = re.split("[ -]", name)[0]
        return _SCRIPT_ALIASES.get(word, word)
    is_common = category[0] in "PZ" or category in ("Sc", "Sm", "Cc", "Cf")
    return _COMMON if is_common or character.isascii() or character == SPACE else _SYMBOLS


class Characters:
    def __init__(self, base: Vocabulary) -> None:
        self._base = base
        self._is_wordpiece = base.model.algorithm == "wordpiece"
        prefix = (
            base.model.pipeline["model"].get("continuing_subword_prefix", "##") if self._is_wordpiece else ""
        )
        self._prefix = prefix
        texts = [piece.text for piece in base.entries]
        #: Whether each piece continues a word, as WordPiece's "##ing" does.
        self.continues = np.array(
            [bool(prefix) and text.startswith(prefix) and text != prefix for text in texts]
        )
        #: Each piece without that prefix.
        self.spellings = [
            text[len(prefix) :] if continues else text
            for text, continues in zip(texts, self.continues, strict=True)
        ]
        named = {token.text for token in base.added} | set(base.conventions.roles.values())
        #: Control tokens, added tokens and bytes, which always stay.
        self.reserved = np.array(
            [kind is not PieceType.NORMAL or text in named for text, _, kind in base.entries]
        )
        self.single = np.array([len(text) <= 1 for text in self.spellings]) & ~self.reserved
        has_unknown = any(piece.type is PieceType.UNKNOWN for piece in base.pieces)
        #: Whether a text can still be encoded once one of its characters is gone.
        self.can_go = not base.byte_level and (has_unknown or base.model.byte_fallback)
        self._lacks_characters = np.array([self._lacks_character(index) for index in range(len(base))])

    def _lacks_character(self, index: int) -> bool:
        """Whether the piece holds a character that is no piece by itself, in that place of a word."""
        ids, text = self._base.ids, self.spellings[index]
        if self.reserved[index] or len(text) <= 1:
            return False
        first = self._prefix + text[0] if self.continues[index] else text[0]
        return first not in ids or any(self._prefix + character not in ids for character in text[1:])

    def irreplaceable(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """The ids in a text that must stay, because their pieces cannot be spelled with single characters."""
        lacking = self._lacks_characters[ids]
        if self._is_wordpiece and lacking.any():
            # WordPiece never backtracks, so such a word is safe only while it is cut as before.
            words = np.cumsum(~self.continues[ids])
            lacking = np.isin(words, words[lacking])
        return ids[lacking]

    def never_produced(self) -> list[int]:
        """The ids of pieces such as "##河" that never occur, because the character is always a word."""
        candidates = np.flatnonzero(self.single & self.continues).tolist()
        if not candidates:
            return []
        doubled = Encoder(self._base).encode([self.spellings[index] * 2 for index in candidates])
        alone = (self._base.ids.get(self.spellings[index]) for index in candidates)
        return [
            index for index, ids, one in zip(candidates, doubled, alone, strict=True) if ids == [one, one]
        ]

    def in_use(self, tokens: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The single characters that occur in the corpora, and those of the scripts that they use.

        `tokens` has a row of counts for each corpus. ASCII counts as occurring, and punctuation as used.
        """
        seen, used = set(map(chr, range(128))) | {SPACE, ""}, {_COMMON}
        for counts in tokens:
            letters: Counter[str] = Counter()
            for index in np.flatnonzero(counts * ~self.reserved).tolist():
                seen.update(self.spellings[index])
                for character in self.spellings[index]:
                    letters[script(character)] += int(counts[index])
            del letters[_COMMON]
            used.update(name for name, count in letters.items() if count >= _USED_SHARE * letters.total())
        occurring, of_scripts = np.zeros_like(self.single), np.zeros_like(self.single)
        for index in np.flatnonzero(self.single).tolist():
            occurring[index] = self.spellings[index] in seen
            of_scripts[index] = occurring[index] or script(self.spellings[index]) in used
        return occurring, of_scripts
