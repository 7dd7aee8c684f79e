"""The counting pass of an extension, which turns a corpus into arrays of the base's tokens.

Documents are ordered by a hash of their text, and past a size limit only those with the lowest hashes are
kept. So shards can be counted separately and added up: neither the sample nor what is learned from it
depends on how the corpus was divided or ordered.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise

import numpy as np

from ..corpus.batching import batches
from ..runtime.segmenters.segmenter import Segmenter, spaces_first
from .evidence import Evidence
from .learner import Material
from .pairs import GAP, Ints
from .screen import SEPARATOR, Screen
from .symbols import BREAK, END, FIXED, Symbols

#: Learning holds every token in memory, at about 35 bytes each, so this many take under 3 GB.
SAMPLE_TOKENS = 80_000_000
#: A longer document is counted in parts of this many characters, which bounds the engine's memory.
BLOCK = 32_768
_BATCH = 400_000
#: A document's key is a 56-bit hash of its text, so this threshold keeps every document.
KEEP_ALL = 1 << 56


@dataclass(frozen=True, eq=False)
class SymbolCounts:
    """A counted corpus: the token `symbols` of each sampled document, ended by END, and their hash `keys`."""

    keys: Ints
    symbols: Ints
    threshold: int = KEEP_ALL

    @property
    def share(self) -> float:
        """The approximate share of the corpus that was kept."""
        return self.threshold / KEEP_ALL

    def batches(self) -> Iterator[Ints]:
        """Returns the symbols in batches of whole documents."""
        ends = np.flatnonzero(self.symbols == END) + 1
        last = np.diff(ends // _BATCH, append=-1) != 0
        return (self.symbols[start:end] for start, end in pairwise([0, *ends[last].tolist()]))


class BoundedSum:
    """Adds up counted shards, and drops the documents with the highest hashes to stay near `limit` tokens."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._parts = [SymbolCounts(np.zeros(0, np.int64), np.zeros(0, np.int32))]
        self.threshold = KEEP_ALL

    def add(self, part: SymbolCounts) -> None:
        self._parts.append(part)
        self._size += len(part.symbols)
        self.threshold = min(self.threshold, part.threshold)
        if self._size > 1.25 * self._limit:
            self.kept()

    def kept(self) -> SymbolCounts:
        keys = np.concatenate([part.keys for part in self._parts])
        symbols = np.concatenate([part.symbols for part in self._parts])
        self._parts.clear()
        ends = np.flatnonzero(symbols == END) + 1
        sizes, order = np.diff(ends, prepend=0), np.argsort(keys)
        excess = keys[order][np.cumsum(sizes[order]) > self._limit]
        self.threshold = min([self.threshold, *excess[:1].tolist()])
        order = order[keys[order] < self.threshold]
        spans = zip((ends - sizes)[order].tolist(), ends[order].tolist(), strict=True)
        kept = np.concatenate([symbols[:0], *(symbols[start:end] for start, end in spans)])
        self._parts, self._size = [SymbolCounts(keys[order], kept, self.threshold)], len(kept)
        return self._parts[0]


def blocks(texts: Iterable[str]) -> Iterator[list[str]]:
    """Cuts each text into parts of BLOCK characters, and yields the parts in batches of a bounded size."""
    parts = (text[start : start + BLOCK] for text in texts for start in range(0, len(text), BLOCK))
    return batches(parts, _BATCH, lambda part: len(part) + 1)


def count(
    base: Symbols, texts: Iterable[str], segmenter: Segmenter | None = None, limit: int | None = None
) -> SymbolCounts:
    """Turns texts into symbols. Past `limit` symbols (or SAMPLE_TOKENS), a uniform sample is kept."""
    total = BoundedSum(limit or SAMPLE_TOKENS)
    for batch in blocks(texts):
        # A text that hashes above the threshold is dropped before it is encoded.
        if chosen := [(key, text) for text in batch if (key := _key(text)) < total.threshold]:
            symbols = base.encode([text for _, text in chosen])
            if segmenter:
                symbols = with_word_breaks(symbols, base, segmenter)
            total.add(SymbolCounts(np.array([key for key, _ in chosen], np.int64), symbols, total.threshold))
    return total.kept()


def _key(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest(), "big")


def with_word_breaks(symbols: Ints, base: Symbols, segmenter: Segmenter) -> Ints:
    """Inserts a BREAK into `symbols` wherever the segmenter ends a word.

    It segments the text that the tokens spell, not the original, so that offsets agree after normalisation.
    """
    raw, ends = base.decode(symbols)
    ends -= np.cumsum(symbols == END)
    texts = [text.decode() for text in raw.split(SEPARATOR)[:-1]]
    sizes = [len(word.encode()) for words in segmenter.cut(texts) for word in spaces_first(words)]

    is_edge = np.zeros(len(raw) + 1, bool)
    is_edge[np.cumsum(sizes, dtype=np.int64)] = True
    edges = np.cumsum(is_edge)
    starts = np.concatenate([[0], ends[:-1]])
    # A token of the base that already spans two words may merge with neither neighbour.
    straddles = edges[np.maximum(ends - 1, starts)] > edges[starts]
    breaks = (is_edge[ends] | straddles)[:-1] | straddles[1:]
    return np.insert(symbols, np.flatnonzero(breaks & (symbols[:-1] >= 0) & (symbols[1:] >= 0)) + 1, BREAK)


def as_material(counts: SymbolCounts, base: Symbols, evidence: Evidence) -> Material:
    """Converts the counts into the learner's input.

    Repeated text is removed here and not while counting, since one cluster task cannot see another's text.
    """
    screen, parts = evidence.screen(), [np.array([END], np.int32)]
    for symbols in counts.batches():
        parts.append(_without_lone_tokens(_screened(symbols, base, screen) if screen else symbols, base.size))
    symbols = np.concatenate(parts)
    del parts, screen

    # Renumber the symbols that occur, from 1. The negative boundary markers index the end of the table, and
    # become GAP.
    occurs = np.zeros(symbols.max(initial=0) + 1 - FIXED, bool)
    occurs[symbols] = True
    occurs[FIXED:] = False
    numbers = np.where(occurs, np.cumsum(occurs), GAP).astype(np.int32)
    texts = {symbol: base.spell(symbol) for symbol in np.flatnonzero(occurs).tolist()}
    savings = [character_saving(text) if symbol >= base.size else 0 for symbol, text in texts.items()]
    documents = np.cumsum(symbols == END, dtype=np.int32)
    return Material(numbers[symbols], ["", *texts.values()], np.array([0.0, *savings]), documents)


def _screened(symbols: Ints, base: Symbols, screen: Screen) -> Ints:
    """Replaces tokens in repeats and identifiers by BREAK, and separates the remaining parts with it."""
    raw, ends = base.decode(symbols)
    characters = np.cumsum(np.frombuffer(raw, np.uint8) & 0xC0 != 0x80) - 1
    parts = screen.parts(raw.decode(errors="surrogateescape"))[characters]
    first, last = parts[np.insert(ends[:-1], 0, 0)], parts[ends - 1]
    symbols = np.where((symbols >= 0) & ((first != last) | (first == 0)), BREAK, symbols)
    return np.insert(symbols, np.flatnonzero(last[:-1] != first[1:]) + 1, BREAK)


def character_saving(character: str) -> float:
    """Returns the tokens saved by giving a character its own piece. ASCII gets 0.5, for enabling merges."""
    return max(len(character.encode()) - 1, 0.5)


def _without_lone_tokens(symbols: Ints, base_size: int) -> Ints:
    """Drops the words of one token, which have nothing to merge. That is most words of English text."""
    token = np.pad(symbols >= 0, 1)
    useful = token[1:-1] & (token[:-2] | token[2:] | (symbols >= base_size))
    closes = np.insert(useful[:-1], 0, False) & (symbols < 0)
    return symbols[useful | closes | (symbols == END)]
