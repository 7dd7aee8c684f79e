"""Which pieces stay when a vocabulary is cut to a size, or to what a corpus needs."""

from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..formats.unreachable import unreachable
from ..vocabulary import Vocabulary
from .characters import Characters, script
from .editors import BpeEditor
from .forecast import Floats, Forecast
from .terms import TERM_PIECES
from .usage import Usage

Mask = NDArray[np.bool_]
#: An unknown token harms a text about as much as this many pieces that are split into smaller ones.
_UNKNOWN_COST = 8


class Selection:
    def __init__(self, base: Vocabulary, characters: Characters, *, keep_characters: bool) -> None:
        self._base, self._characters = base, characters
        self._keep_characters = keep_characters or not characters.can_go
        self._dead = np.zeros(len(base), bool)
        self._dead[[*unreachable(base), *characters.never_produced()]] = True
        self._lengths = np.array([len(text) for text in characters.spellings])

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._base, self._characters)

    @cached_property
    def _made_of(self) -> list[tuple[int, list[int]]]:
        """Each BPE piece with the pieces that it is merged from, the longest first."""
        if self._base.model.algorithm != "bpe":
            return []
        editor, ids = BpeEditor(self._base), self._base.ids
        merged = sorted((text for text in editor.scores if len(text) > 1), key=len, reverse=True)
        return [(ids[text], [ids[part] for part in editor.parts(text) if part in ids]) for text in merged]

    def _handed_down(self, values: Floats | Mask) -> Floats:
        """Raises each piece's value to the highest value of any piece that is merged from it."""
        worth = values.astype(float).tolist()
        for piece, parts in self._made_of:
            for part in parts:
                worth[part] = max(worth[part], worth[piece])
        return np.array(worth)

    @cached_property
    def terms(self) -> Mask:
        """The pieces that `extend --words` made, and those that they are merged from."""
        listed = set(self._base.conventions.config.get(TERM_PIECES, ()))
        is_term = np.array([piece.text in listed for piece in self._base.entries])
        return self._handed_down(is_term) > 0 if listed else is_term

    def _tiers(self, usage: Usage) -> tuple[Mask, Mask, Mask]:
        """Three masks over the ids: what must stay, what the corpus needs, and its scripts' characters."""
        characters = self._characters
        occurring, of_scripts = characters.in_use(usage.tokens)
        used = usage.tokens.any(0)
        kept = characters.single if self._keep_characters else occurring & (used | ~self._dead)
        fixed = characters.reserved | self.terms | (self._handed_down(kept | usage.irreplaceable) > 0)
        needed = fixed | (self._handed_down(used & ~characters.reserved) > 0)
        return fixed, needed, of_scripts & ~self._dead

    def unused(self, usage: Usage) -> list[int]:
        """The ids that the corpus never needs, but for the characters of its scripts."""
        _, needed, of_scripts = self._tiers(usage)
        return np.flatnonzero(~needed & ~of_scripts)[::-1].tolist()

    def fewest(self, usage: Usage) -> int:
        return int(self._tiers(usage)[0].sum())

    def beyond(self, usage: Usage, size: int) -> list[int]:
        """The ids to remove so that `size` tokens remain, the least needed first."""
        fixed, needed, of_scripts = self._tiers(usage)
        worth = self._forecast.rates(usage)
        worth[self._dead & ~needed] = 0
        if not self._base.model.byte_fallback:
            worth[self._characters.single] *= _UNKNOWN_COST
        worth /= 2 * worth.max() or 1
        # Each tier stays whole where there is room for it. Otherwise its pieces compete with all others.
        for tier in (needed | of_scripts, needed, fixed):
            if tier.sum() <= size:
                worth += tier
        order = np.lexsort((self._forecast.rank, self._lengths, -self._handed_down(worth)))
        return order[size:][::-1].tolist()

    def lost_scripts(self, usage: Usage, removed: list[int]) -> Counter[str]:
        """The scripts that the corpus does not use, each with how many of its characters are `removed`."""
        foreign = self._characters.single & ~self._tiers(usage)[2] & ~self._dead
        return Counter(
            map(script, {self._characters.spellings[index] for index in removed if foreign[index]})
        )

    def lost_characters(self, usage: Usage, removed: list[int]) -> int:
        """How many of `removed` are characters of a script that the corpus uses."""
        return int(self._tiers(usage)[2][removed].sum())
