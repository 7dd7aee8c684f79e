"""`--protect FILE`: the new pieces that could form in a corpus, and so must not be added."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from ..vocabulary import Vocabulary
from .pairs import Ints
from .symbols import Symbols

Protected = Callable[[str], bool]


def protection(base: Vocabulary, batches: Iterable[list[str]], controls: list[str]) -> Protected:
    symbols = Symbols(base)
    # Callers may or may not cut a text at the control tokens that it spells, so both readings are kept.
    cut = re.compile("|".join(map(re.escape, controls)) or "(?!)")
    encoded = (
        symbols.encode(batch + [part for text in batch if cut.search(text) for part in cut.split(text)])
        for batch in batches
    )
    return (_substrings if base.model.algorithm == "unigram" else _first_merges)(symbols, encoded)


def _first_merges(symbols: Symbols, encoded: Iterable[Ints]) -> Protected:
    """The first new merge in a text joins two of the base's tokens. Without it, no other can follow."""
    spell = symbols.spell
    forbidden: set[str] = set()
    for part in encoded:
        pairs = (part[:-1].astype(np.int64) << 32 | part[1:])[(part[:-1] >= 0) & (part[1:] >= 0)]
        forbidden.update(spell(pair >> 32) + spell(pair & 0xFFFFFFFF) for pair in np.unique(pairs).tolist())
        forbidden.update(map(spell, np.unique(part[part >= symbols.size]).tolist()))
    return forbidden.__contains__


def _substrings(symbols: Symbols, encoded: Iterable[Ints]) -> Protected:
    """A Unigram piece competes wherever its text stands, whatever the cut was."""
    text = "".join("".join(symbols.spell(s) if s >= 0 else "\0" for s in part.tolist()) for part in encoded)
    codes = np.frombuffer(text.encode("utf-32-le"), "<i4")
    # Places by their first two characters, since searching the whole text for each piece takes too long.
    starts = codes[:-1].astype(np.int64) << 32 | codes[1:]
    order = np.argsort(starts)
    starts.sort()

    def occurs(piece: str) -> bool:
        low = ord(piece[0]) << 32 | (ord(piece[1]) if len(piece) > 1 else 0)
        first, last = starts.searchsorted([low, low + (1 if len(piece) > 1 else 1 << 32)])
        places = order[first:last]
        for offset, character in enumerate(piece[2:], 2):
            places = places[codes[places + offset] == ord(character)]
        return len(places) > 0

    return occurs
