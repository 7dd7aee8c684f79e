"""The metrics that are counted over the whole corpus, in memory that does not grow with it."""

import heapq
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..formats.encoder import flat
from ..runtime.segmenters.text_arrays import code_points
from ..vocabulary import SPACE
from .loading import LoadedTokenizer

RENYI_ORDER = 2.5
_WORST = 3
# Shorter documents are not listed among the worst, since any very short text has many tokens per character.
_SHORTEST_WORST = 20
_EXCERPT = 160


def entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(abs(shares @ np.log2(shares)))


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


class TextTally:
    def __init__(self) -> None:
        self.documents = self.bytes = 0
        self.characters: Counter[str] = Counter()

    def add(self, texts: list[str]) -> None:
        joined = "".join(texts)
        counts = np.bincount(code_points(joined))
        present = np.flatnonzero(counts)
        self.characters.update(dict(zip(map(chr, present), counts[present].tolist(), strict=True)))
        self.documents += len(texts)
        self.bytes += len(joined.encode())


class TokenTally:
    def __init__(self, tokenizer: LoadedTokenizer) -> None:
        self.tokenizer = tokenizer
        self.counts = np.zeros(tokenizer.size, np.int64)
        self.lengths: Counter[int] = Counter()
        self.exact = 0
        self.encoding_seconds = self.decoding_seconds = 0.0
        #: The documents with the most tokens per character, each as (that ratio, the start of its text).
        self.worst: list[tuple[float, str]] = []

    def add(self, texts: list[str]) -> None:
        start = time.process_time()
        rows = self.tokenizer.encode(texts)
        encoded = time.process_time()
        decoded = self.tokenizer.decode(rows)
        self.encoding_seconds += encoded - start
        self.decoding_seconds += time.process_time() - encoded
        self.exact += sum(map(str.__eq__, texts, decoded))
        self.counts += np.bincount(flat(rows), minlength=len(self.counts))
        self.lengths.update(map(len, rows))
        costs = (
            (len(ids) / len(text), text[:_EXCERPT])
            for text, ids in zip(texts, rows, strict=True)
            if len(text) >= _SHORTEST_WORST
        )
        self.worst = heapq.nlargest(_WORST, {*self.worst, *costs})

    def metrics(self, text: TextTally) -> dict[str, float | None]:
        tokenizer, counts = self.tokenizer, self.counts
        tokens, characters = int(counts.sum()), text.characters.total()
        used = np.flatnonzero(counts).tolist()
        in_bytes = sum(counts[index] for index in used if tokenizer.is_byte(index))
        renyi = math.log2(((counts / tokens) ** RENYI_ORDER).sum()) / (1 - RENYI_ORDER) if tokens else None
        return {
            "documents": text.documents,
            "bytes": text.bytes,
            "characters": characters,
            "tokens": tokens,
            "vocabulary_size": tokenizer.size,
            "bytes_per_token": ratio(text.bytes, tokens),
            "characters_per_token": ratio(characters, tokens),
            "tokens_per_character": tokens / characters,
            "mean_length": tokens / text.documents,
            **{f"p{percent}_length": self.percentile(percent) for percent in (50, 90, 99)},
            "unk_rate": ratio(0 if tokenizer.unknown is None else counts[tokenizer.unknown], tokens),
            "round_trip": self.exact / text.documents,
            "byte_share": ratio(in_bytes, tokens) if tokenizer.has_bytes else None,
            "special_share": ratio(counts[tokenizer.special].sum(), tokens),
            "vocabulary_use": len(used) / tokenizer.size,
            "entropy": entropy(counts) if tokens else None,
            "renyi_efficiency": None if renyi is None else ratio(abs(renyi), math.log2(tokenizer.size)),
            "encode_mb_per_second": ratio(text.bytes / 1e6, self.encoding_seconds),
            "decode_mb_per_second": ratio(text.bytes / 1e6, self.decoding_seconds),
        }

    def percentile(self, percent: int) -> int:
        lengths = sorted(self.lengths)
        reached = np.cumsum([self.lengths[length] for length in lengths])
        return lengths[int(np.searchsorted(reached * 100, reached[-1] * percent))]

    def worst_characters(self, text: TextTally, count: int) -> list[tuple[str, int, int | None]]:
        """Lists the most wasteful characters, as (character, occurrences, tokens or None if unknown)."""
        characters = [character for character in text.characters if not character.isspace()]
        found: list[tuple[str, int, int | None]] = []
        for character, ids in zip(characters, self.tokenizer.encode(characters), strict=True):
            cost = len(ids) - (len(ids) > 1 and self.tokenizer.piece(ids[0]) == SPACE)
            if self.tokenizer.unknown in ids:
                found.append((character, text.characters[character], None))
            elif cost > 1:
                found.append((character, text.characters[character], cost))
        return heapq.nlargest(count, found, key=lambda row: (row[2] is None, row[1] * ((row[2] or 2) - 1)))


@dataclass
class CorpusResults:
    """What was measured on one corpus. `tallies`, `results` and `curves` have an item for each tokenizer."""

    name: str
    text: TextTally
    tallies: list[TokenTally]
    passages: list[str]
    results: list[dict[str, Any]] = field(default_factory=list)
    curves: list[list[tuple[int, float]]] = field(default_factory=list)
