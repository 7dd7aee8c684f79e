"""An even, seeded sample of short passages, kept while a corpus streams past."""

import re
from collections.abc import Iterator

import numpy as np

PASSAGE = 120
_ENDS = re.compile(r"[\n。！？；]|[,，、](?! )|(?= )")
# How far a passage's end may move to reach a space or a mark.
_REACH = 40


def _cut(text: str, place: int) -> int:
    if place <= 0 or place + _REACH >= len(text):
        return len(text) if place > 0 else 0
    found = _ENDS.search(text, place, place + _REACH)
    return found.end() if found else place


class Passages:
    """Every stretch of `PASSAGE` characters draws a lot, and the lowest are kept."""

    def __init__(self, characters: int) -> None:
        self._budget = characters
        self._chance = np.random.default_rng(0)
        self._kept: list[tuple[float, str]] = []
        self._bar = 1.0

    def add(self, texts: list[str]) -> None:
        counts = -(-np.fromiter(map(len, texts), np.int64, len(texts)) // PASSAGE)
        ends = np.cumsum(counts)
        lots = self._chance.random(ends[-1])
        drawn = np.flatnonzero(lots < self._bar)
        drawn = drawn[np.argsort(lots[drawn])]
        fresh, size = [], 0
        for place, row in zip(drawn.tolist(), np.searchsorted(ends, drawn, "right").tolist(), strict=True):
            start, text = int(place - ends[row] + counts[row]) * PASSAGE, texts[row]
            passage = text[_cut(text, start) : _cut(text, start + PASSAGE)]
            if passage.strip():
                fresh.append((float(lots[place]), passage))
                if (size := size + len(passage)) > self._budget:
                    break
        self._kept = sorted(self._kept + fresh)
        sizes = np.cumsum([len(passage) for _, passage in self._kept])
        stay = int(np.searchsorted(sizes, self._budget, "right"))
        if stay < len(self._kept):
            self._bar = self._kept[stay][0]
            del self._kept[stay:]

    def __iter__(self) -> Iterator[str]:
        """In random order, so that any first part is an even sample too."""
        return (passage for _, passage in self._kept)
