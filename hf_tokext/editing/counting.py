"""The counting pass: a corpus as the base's own tokens. Each shard can be counted on its own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import TokextError
from ..runtime.segmenters.segmenter import Segmenter
from .pairs import Ints
from .symbols import BREAK, END, Symbols
from .word_breaks import with_word_breaks

#: Learning holds every token in memory, at about 35 bytes each.
MAX_TOKENS = 250_000_000
#: A longer document is counted in parts of this many characters, which bounds the engine's memory.
BLOCK = 32_768
_BATCH = 400_000


@dataclass(frozen=True, eq=False)
class SymbolCounts:
    """The runs of symbols that could merge, document by document (see `Symbols`).

    The counts of shards add up, in any order, to counts from which the same pieces are learned.
    """

    base_size: int
    symbols: Ints

    def __add__(self, other: "SymbolCounts") -> "SymbolCounts":
        if other.base_size != self.base_size:
            raise TokextError("These counts were made with different tokenizers. Count every shard with one.")
        return SymbolCounts(self.base_size, np.concatenate([self.symbols, other.symbols]))


def blocks(texts: Iterable[str]) -> Iterator[list[str]]:
    """The same text, in batches of a bounded size however long a document is."""
    batch, size = [], 0
    for text in texts:
        for start in range(0, len(text), BLOCK):
            batch.append(text[start : start + BLOCK])
            size += len(batch[-1])
            if size >= _BATCH:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def count(base: Symbols, texts: Iterable[str], segmenter: Segmenter | None = None) -> SymbolCounts:
    parts, total = [np.zeros(0, np.int32)], 0
    for batch in blocks(texts):
        symbols = base.encode(batch)
        if segmenter:
            symbols = with_word_breaks(symbols, base, segmenter)
        parts.append(_without_lone_tokens(symbols, base.size))
        total += len(parts[-1])
        if total > MAX_TOKENS:
            raise TokextError(
                f"The corpus has over {MAX_TOKENS:,} tokens, the most that extend learns from. "
                "Pass a part of it, such as with --max-documents."
            )
    return SymbolCounts(base.size, np.concatenate(parts))


def _without_lone_tokens(symbols: Ints, base_size: int) -> Ints:
    """A word that is one token has nothing to merge, and in English most words are."""
    token = np.pad(symbols >= 0, 1)
    useful = token[1:-1] & (token[:-2] | token[2:] | (symbols >= base_size))
    closes = np.insert(useful[:-1], 0, False) & (symbols == BREAK)
    return symbols[useful | closes | (symbols == END)]
